#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "feedline/error.hpp"
#include "pipeline/render/image_loader.hpp"
#include "pipeline/sources/image_folder.hpp"
#include "python/bindings/bridge.hpp"
#include "trainer_client/loader/source.hpp"

namespace feedline::python {
namespace {

using client::Source;
using pipeline::ImageLoader;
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

pipeline::Layout layout_of(bool channels_first) {
  return channels_first ? pipeline::Layout::kChw : pipeline::Layout::kHwc;
}

void expect(ImageLoader& loader, const std::vector<std::pair<std::uint64_t, nb::bytes>>& files) {
  std::vector<ImageLoader::Sample> samples;
  samples.reserve(files.size());
  for (const auto& [index, path] : files) samples.push_back({index, {path.c_str(), path.size()}});
  loader.expect(samples);
}

// The image, or why there is none.
nb::object load(ImageLoader& loader, std::uint64_t index, const nb::bytes& path,
                std::uint64_t seed) {
  protocol::TensorInfo tensor{loader.format().dtype(), {}};
  std::shared_ptr<std::byte[]> memory;
  const auto place = [&](pipeline::Size size) {
    tensor.shape = loader.format().batch_shape(1, size);
    tensor.shape.erase(tensor.shape.begin());
    memory = std::make_unique_for_overwrite<std::byte[]>(tensor.bytes());
    return memory.get();
  };
  try {
    without_gil([&] { loader.load({index, {path.c_str(), path.size()}}, seed, place); });
  } catch (const pipeline::BatchFault& fault) {
    throw Error(fault.what());
  } catch (const std::runtime_error& error) {
    return message_text(error.what());
  }
  return host_array(tensor, memory);
}

void bind_image_loader(nb::module_& module) {
  nb::class_<ImageLoader>(module, "ImageLoader")
      .def("__init__",
           [](ImageLoader* self, const Source& source) {
             new (self) ImageLoader(source.job, source.cache);
           })
      .def("expect", expect)
      .def("load", load)
      .def("take_work", [](ImageLoader& self) {
        const protocol::FileWork work = self.take_work();
        return nb::make_tuple(work.read_seconds, work.cache_hits, work.cache_misses,
                              work.cache_bytes);
      });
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
  new (&self) Source({std::as_bytes(std::span(*block)), block}, job);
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
              bool channels_first, std::uint64_t cache_bytes) {
             new (self) Source(listing, to_specs(ops), layout_of(channels_first), cache_bytes);
           })
      .def("__len__", [](const Source& self) { return self.listing.size(); })
      .def("__getstate__", save)
      .def("__setstate__", restore)
      .def("dtype",
           [](const Source& self) {
             return dtype_name(pipeline::PixelFormat{.values = self.values}.dtype());
           })
      .def("samples", samples)
      .def("directory", [](const Source& self) { return file_name(self.job.directory); })
      .def("sample", [](const Source& self, std::uint64_t index) {
        const std::string_view path = self.listing.path(index);
        return nb::make_tuple(nb::bytes(path.data(), path.size()), self.listing.label(index));
      });
  bind_image_loader(module);
}

}  // namespace feedline::python
