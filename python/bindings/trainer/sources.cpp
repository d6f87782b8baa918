#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "pipeline/batch/image_source.hpp"
#include "pipeline/files/image_folder.hpp"
#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {
namespace {

using Source = pipeline::ImageSource;
using Numbers = std::vector<std::uint64_t>;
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
  return {to_strings(paths), labels};
}

nb::list samples(const Source& source) {
  nb::list samples;
  for (std::uint64_t i = 0; i < source.listing.size(); ++i) {
    samples.append(nb::make_tuple(file_name(source.listing.path(i)), source.listing.label(i)));
  }
  return samples;
}

struct ImageLoader {
  const Source& source;
  pipeline::CachedReader files = source.open_files();
  pipeline::BatchDecoder decoder{source.job.ops, source.job.layout, false};
};

// For each row its image, or the message and the missing path of its failure. `begin_row` is called
// before each.
nb::list load(ImageLoader& self, const Numbers& indices, const Numbers& seeds,
              const nb::callable& begin_row) {
  std::vector<std::pair<protocol::TensorInfo, std::shared_ptr<std::byte[]>>> images(seeds.size());
  const auto read = [&](std::size_t row) {
    {
      const nb::gil_scoped_acquire gil;
      begin_row(row);
    }
    return self.files.open(indices.at(row));
  };
  const auto place = [&](std::size_t row, pipeline::Size size, bool /*is_first*/) {
    auto& [tensor, memory] = images[row];
    tensor = self.decoder.format().batch(1, size);
    tensor.shape.erase(tensor.shape.begin());
    memory = std::make_unique_for_overwrite<std::byte[]>(tensor.bytes());
    return memory.get();
  };
  std::vector<std::exception_ptr> errors;
  without_gil([&] { errors = self.decoder.decode(read, seeds, place); });
  nb::list rows;
  for (std::size_t row = 0; row < errors.size(); ++row) {
    if (errors[row]) {
      const protocol::Failure failure = self.source.failure_of(indices[row], errors[row]);
      rows.append(nb::make_tuple(message_text(failure.message), file_name(failure.missing_path)));
    } else {
      rows.append(host_array(images[row].first, images[row].second));
    }
  }
  return rows;
}

void bind_loading(nb::module_& module) {
  nb::class_<ImageLoader>(module, "ImageLoader")
      .def(
          "__init__",
          [](ImageLoader* self, const Source& source) { new (self) ImageLoader{source}; },
          nb::keep_alive<1, 2>())
      .def("expect", [](ImageLoader& self, const Numbers& indices) { self.files.expect(indices); })
      .def("load", load)
      .def("take_work", [](ImageLoader& self) { return to_tuple(self.files.take_work()); });

  nb::class_<pipeline::StampCheck>(module, "StampCheck")
      .def(nb::init())
      .def("is_unchanged",
           [](pipeline::StampCheck& self, const Source& source, const Numbers& indices,
              std::uint64_t stamps, double seconds, bool is_remote) {
             bool is_same = false;
             without_gil(
                 [&] { is_same = self.is_unchanged(source, indices, stamps, seconds, is_remote); });
             return is_same;
           });

  module.def("sample_seeds",
             [](std::size_t count, std::uint64_t seed, std::uint64_t first, std::uint64_t stride) {
               const protocol::Task task{{}, {}, seed, first, stride};
               Numbers seeds(count);
               for (std::size_t n = 0; n < count; ++n) seeds[n] = task.sample_seed(n);
               return seeds;
             });
}

nb::tuple save(const Source& source) {
  const auto listing = source.listing.bytes();
  return nb::make_tuple(to_bytes(source.job.encode()), nb::bytes(listing.data(), listing.size()));
}

void restore(Source& self, const std::tuple<nb::bytes, nb::bytes>& state) {
  const auto job = pipeline::NativeJob::decode(to_string(std::get<0>(state)));
  const auto block = std::make_shared<std::string>(to_string(std::get<1>(state)));
  new (&self) Source({std::as_bytes(std::span(*block)), block}, job);
}

}  // namespace

void bind_sources(nb::module_& module) {
  module.def("check_ops",
             [](const std::vector<OpTuple>& ops) { const pipeline::Recipe checked(to_specs(ops)); });
  module.def("list_folder", list_folder);
  module.def("list_files", list_files);

  [[maybe_unused]] const nb::class_<Listing> opaque(module, "Listing");
  nb::class_<Source>(module, "Source")
      .def("__init__",
           [](Source* self, const Listing& listing, const std::vector<OpTuple>& ops,
              bool channels_first, std::uint64_t cache_bytes) {
             const auto layout = channels_first ? pipeline::Layout::kChw : pipeline::Layout::kHwc;
             new (self) Source(listing, to_specs(ops), layout, cache_bytes);
           })
      .def("__len__", [](const Source& self) { return self.listing.size(); })
      .def("__getstate__", save)
      .def("__setstate__", restore)
      .def("dtype",
           [](const Source& self) {
             return dtype_name(
                 pipeline::PixelFormat{.values = pipeline::Recipe(self.job.ops).values()}.dtype());
           })
      .def("samples", samples)
      .def("label",
           [](const Source& self, std::uint64_t index) { return self.listing.label(index); })
      .def("describe_step", &Source::describe_step, nb::arg().none(), nb::arg());
  bind_loading(module);
}

}  // namespace feedline::python
