#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "pipeline/sources/image_folder.hpp"
#include "python/bindings/bridge.hpp"
#include "trainer_client/loader/host_feeds.hpp"
#include "trainer_client/loader/source.hpp"

namespace feedline::python {
namespace {

using client::Source;
using pipeline::Listing;
using OpTuple =
    std::tuple<std::string, decltype(pipeline::OpSpec::numbers), decltype(pipeline::OpSpec::words)>;

std::vector<pipeline::OpSpec> to_specs(const std::vector<OpTuple>& ops) {
  std::vector<pipeline::OpSpec> specs;
  specs.reserve(ops.size());
  for (const auto& [name, numbers, words] : ops) specs.push_back({name, numbers, words});
  return specs;
}

nb::tuple list_folder(const nb::bytes& root) {
  std::optional<pipeline::FolderContents> contents;
  without_gil([&, path = to_string(root)] { contents = pipeline::list_image_folder(path); });
  nb::list classes;
  for (const std::string& name : contents->classes) classes.append(file_name(name));
  return nb::make_tuple(classes, std::move(contents->listing));
}

Listing list_files(const std::vector<nb::bytes>& paths, const std::vector<std::int64_t>& labels) {
  std::vector<std::string> texts;
  texts.reserve(paths.size());
  for (const nb::bytes& path : paths) texts.push_back(to_string(path));
  return {texts, labels};
}

nb::list samples(const Source& source) {
  nb::list samples;
  for (std::uint64_t i = 0; i < source.listing.size(); ++i) {
    samples.append(nb::make_tuple(file_name(source.listing.path(i)), source.listing.label(i)));
  }
  return samples;
}

nb::list load_one(const Source& source, std::uint64_t index, std::uint64_t seed) {
  client::Parcel parcel;
  without_gil([&] {
    pipeline::NativeBatchMaker maker(source.job, source.listing);
    parcel = client::make_here(maker, {{}, {index}, seed});
  });
  if (parcel.outcome.error) client::throw_failure(*parcel.outcome.error);
  return host_arrays(parcel);
}

nb::tuple save(const Source& source) {
  const std::string job = source.job.encode();
  const auto listing = source.listing.bytes();
  return nb::make_tuple(nb::bytes(job.data(), job.size()),
                        nb::bytes(listing.data(), listing.size()));
}

void restore(Source& self, const std::tuple<nb::bytes, nb::bytes>& state) {
  const auto job = pipeline::NativeJob::decode(to_string(std::get<0>(state)));
  const auto block = std::make_shared<std::string>(to_string(std::get<1>(state)));
  new (&self) Source({std::as_bytes(std::span(*block)), block}, job.ops, job.layout);
  self.job.directory = job.directory;
}

}  // namespace

void bind_sources(nb::module_& module) {
  module.def("check_op", [](const OpTuple& op) { const pipeline::Recipe checked(to_specs({op})); });
  module.def("list_folder", list_folder);
  module.def("list_files", list_files);

  [[maybe_unused]] const nb::class_<Listing> opaque(module, "Listing");
  nb::class_<Source>(module, "Source")
      .def("__init__",
           [](Source* self, const Listing& listing, const std::vector<OpTuple>& ops,
              bool channels_first) {
             new (self) Source(listing, to_specs(ops),
                               channels_first ? pipeline::Layout::kChw : pipeline::Layout::kHwc);
           })
      .def("__len__", [](const Source& self) { return self.listing.size(); })
      .def("__getstate__", save)
      .def("__setstate__", restore)
      .def("dtype",
           [](const Source& self) {
             return dtype_name(pipeline::PixelFormat{.values = self.values}.dtype());
           })
      .def("samples", samples)
      .def("load_one", load_one);
}

}  // namespace feedline::python
