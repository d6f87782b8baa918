#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/bridge.hpp"
#include "trainer_client/loader/pass.hpp"

namespace feedline::python {
namespace {

using client::Engine;
using client::Pass;
using client::StreamHandle;

// Device memory from the framework. The Python object has allocate(dtype, shape), which returns a
// tensor and its address, and hand_over(tensor). Both use the framework's current stream, which is
// the one that Pass.next() was given.
class FrameworkAllocator : public client::DeviceAllocator {
 public:
  explicit FrameworkAllocator(nb::object framework) : framework_(share(std::move(framework))) {}

  static nb::handle tensor_of(const std::shared_ptr<void>& memory) {
    return shared_object(std::get_deleter<Holder>(memory)->tensor);
  }

  std::shared_ptr<void> allocate(const protocol::TensorInfo& info,
                                 StreamHandle /*stream*/) override {
    const nb::gil_scoped_acquire gil;
    auto [tensor, address] = nb::cast<std::pair<nb::object, std::uintptr_t>>(
        shared_object(framework_).attr("allocate")(dtype_name(info.dtype), info.shape));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<void*>(address), Holder{share(std::move(tensor))}};
  }

  void hand_over(const std::shared_ptr<void>& memory, StreamHandle /*stream*/) override {
    const nb::gil_scoped_acquire gil;
    shared_object(framework_).attr("hand_over")(tensor_of(memory));
  }

 private:
  struct Holder {
    void operator()(void* /*memory*/) { tensor.reset(); }
    std::shared_ptr<void> tensor;
  };

  std::shared_ptr<void> framework_;
};

client::Hooks make_hooks(nb::object warn) {
  client::Hooks hooks;
  hooks.warn = [sink = share(std::move(warn))](const std::string& text) {
    const nb::gil_scoped_acquire gil;
    shared_object(sink)(message_text(text));
  };
  return hooks;
}

struct PythonEngine {
  std::shared_ptr<Engine> engine;
};

struct PythonPass {
  // Returns to Python a few times a second, so that signal handlers run.
  nb::object next(std::uintptr_t stream) {
    std::optional<client::Parcel> parcel;
    while (!pass.is_over()) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      without_gil([&] { parcel = pass.poll(reinterpret_cast<StreamHandle>(stream)); });
      if (parcel) return on_device ? device_tensors(*parcel) : host_arrays(*parcel);
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    return nb::none();
  }

  static nb::list device_tensors(const client::Parcel& parcel) {
    nb::list tensors;
    for (const auto& memory : parcel.data) tensors.append(FrameworkAllocator::tensor_of(memory));
    return tensors;
  }

  Pass pass;
  bool on_device;
};

void bind_options(nb::module_& module) {
  nb::enum_<Uneven>(module, "Uneven")
      .value("pad", Uneven::kPad)
      .value("drop", Uneven::kDrop)
      .value("exact", Uneven::kExact);
  nb::enum_<OnError>(module, "OnError")
      .value("raise", OnError::kRaise)
      .value("skip", OnError::kSkip)
      .value("replace", OnError::kReplace);
  nb::class_<Shard>(module, "Shard").def(nb::init<std::int64_t, std::int64_t>());

  using Optional = std::optional<std::int64_t>;
  nb::class_<LoaderOptions>(module, "Options")
      .def(nb::init<std::int64_t, bool, std::uint64_t, bool, Optional, Shard, Uneven, std::string,
                    Optional, OnError, std::string, std::optional<double>, std::string>(),
           nb::arg("batch_size") = 1, nb::arg("shuffle") = false, nb::arg("seed") = 0,
           nb::arg("drop_last") = false, nb::arg("num_workers") = nb::none(),
           nb::arg("shard") = Shard{}, nb::arg("uneven") = Uneven::kPad, nb::arg("device") = "cpu",
           nb::arg("prefetch_bytes") = nb::none(), nb::arg("on_error") = OnError::kRaise,
           nb::arg("metrics_port") = "", nb::arg("sample_timeout") = nb::none(),
           nb::arg("broker") = "");
}

}  // namespace

void bind_loader(nb::module_& module) {
  bind_options(module);

  nb::class_<PythonPass>(module, "Pass")
      .def("next", &PythonPass::next)
      .def("glimpse",
           [](PythonPass& self) {
             const client::Parcel* const parcel = self.pass.glimpse();
             return parcel != nullptr ? nb::object(host_arrays(*parcel)) : nb::none();
           })
      .def("position",
           [](const PythonPass& self) {
             return std::pair(self.pass.position().epoch, self.pass.position().offset);
           })
      .def(
          "stopwatch", [](PythonPass& self) -> client::Stopwatch& { return self.pass.stopwatch(); },
          nb::rv_policy::reference_internal);

  nb::class_<PythonEngine>(module, "Engine")
      .def(
          "__init__",
          [](PythonEngine* self, const client::Source& source, const LoaderOptions& options,
             nb::object warn) {
            new (self) PythonEngine{
                std::make_shared<Engine>(source, options, make_hooks(std::move(warn)))};
          },
          nb::arg("source"), nb::arg("options"), nb::arg("warn"))
      .def("stage_on",
           [](const PythonEngine& self, int ordinal, nb::object device_memory) {
             self.engine->stage_on(ordinal,
                                   std::make_shared<FrameworkAllocator>(std::move(device_memory)));
           })
      .def("start_pass",
           [](const PythonEngine& self) {
             return PythonPass{Pass(self.engine), self.engine->cuda_device().has_value()};
           })
      .def("desk",
           [](const PythonEngine& self) {
             return Desk{self.engine->settings(), self.engine->monitor()};
           })
      .def("__len__", [](const PythonEngine& self) { return self.engine->size(); })
      .def("set_epoch",
           [](const PythonEngine& self, std::uint64_t epoch) { self.engine->set_epoch(epoch); })
      .def("state", [](const PythonEngine& self) { return self.engine->state(); })
      .def("load_state",
           [](const PythonEngine& self, const std::string& json) { self.engine->load_state(json); })
      .def("stats", [](const PythonEngine& self) { return self.engine->stats(); })
      .def("report", [](const PythonEngine& self) { return self.engine->report(); })
      .def("close", [](const PythonEngine& self) { without_gil([&] { self.engine->close(); }); });
}

}  // namespace feedline::python
