#include <nanobind/nanobind.h>

#include "actors/protocol/codec.hpp"

// `on_error`, for whichever process makes a Python job's batches.
NB_MODULE(_failures, module) {
  namespace nb = nanobind;
  using namespace feedline::protocol;
  using Action = FailedSamples::Action;
  static constexpr auto kText = [](const nb::bytes& it) {
    return std::string(it.c_str(), it.size());
  };
  static constexpr auto kBytes = [](const std::string& it) {
    return nb::bytes(it.data(), it.size());
  };

  nb::enum_<Action>(module, "Action")
      .value("raise_it", Action::kRaise)
      .value("skip", Action::kSkip)
      .value("replace", Action::kReplace)
      .value("give_up", Action::kGiveUp);
  nb::class_<FailedSamples>(module, "FailedSamples")
      .def("__init__",
           [](FailedSamples* self, int on_error) {
             new (self) FailedSamples(static_cast<OnError>(on_error));
           })
      .def("add",
           [](FailedSamples& self, std::uint64_t number, const nb::bytes& message,
              const nb::bytes& path, const nb::bytes& variable, std::uint64_t good) {
             return self.add({number, kText(message), kText(path), kText(variable)}, good);
           })
      .def("too_many",
           [](FailedSamples& self, std::uint64_t good) {
             return kBytes(self.losses(good).too_many().message);
           })
      .def("losses", [](FailedSamples& self, std::uint64_t good) {
        return kBytes(encode_losses(self.losses(good)));
      });
  module.def("replacement_index", replacement_index);
}
