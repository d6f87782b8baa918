#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "pipeline/batch/sample_loader.hpp"
#include "pipeline/batch/slot_layout.hpp"
#include "pipeline/files/image_folder.hpp"
#include "python/bindings/trainer/bridge.hpp"
#include "python/bindings/trainer/outputs.hpp"
#include "python/bindings/trainer/pillow.hpp"

namespace feedline::python {
namespace {

using Source = pipeline::ImageSource;
using Numbers = std::vector<std::uint64_t>;
using pipeline::Listing;
using Kind = pipeline::Output::Kind;

constexpr int kPickleVersion = 2;

void make_source(Source* self, const std::vector<Listing>& columns,
                 const std::vector<OutputTuple>& described, std::uint64_t cache_bytes) {
  new (self) Source(pipeline::Table(columns), to_outputs(described), cache_bytes);
}

nb::tuple list_folder(const nb::bytes& root) {
  std::optional<pipeline::FolderContents> contents;
  without_gil([&, path = to_string(root)] { contents = pipeline::list_image_folder(path); });
  nb::list classes;
  for (const std::string& name : contents->classes) classes.append(file_name(name));
  return nb::make_tuple(classes, std::move(contents->listing), std::move(contents->with_sidecars));
}

Listing list_files(const std::vector<nb::bytes>& paths, const std::vector<std::int64_t>& labels) {
  return {to_strings(paths), labels};
}

Listing list_cells(const std::vector<nb::bytes>& texts, const std::vector<std::int64_t>& numbers) {
  std::vector<std::string_view> views;
  views.reserve(texts.size());
  for (const nb::bytes& text : texts) views.emplace_back(text.c_str(), text.size());
  return Listing::of_cells(views, numbers);
}

nb::list samples(const Source& source) {
  const Listing& files = source.table.column(0);
  nb::list samples;
  for (std::uint64_t i = 0; i < files.size(); ++i) {
    samples.append(nb::make_tuple(file_name(files.path(i)), files.label(i)));
  }
  return samples;
}

nb::list dtypes(const Source& source) {
  const pipeline::SampleDecoder decoder(source.job.outputs, false);
  const std::vector<pipeline::Size> sizes(decoder.views().size());
  nb::list names;
  for (const auto& tensor :
       pipeline::SlotLayout(source.job.outputs, decoder.views(), sizes, 0).tensors(0)) {
    names.append(dtype_name(tensor.dtype));
  }
  return names;
}

struct ImageLoader {
  const Source& source;
  pipeline::SampleLoader samples{source, read_with_pillow};
};

// A sample's outputs, each in memory of its own.
struct Row {
  std::vector<protocol::TensorInfo> tensors;
  std::vector<std::shared_ptr<std::byte[]>> memory;
  std::optional<protocol::Failure> failure;
};

Row load_row(ImageLoader& self, std::uint64_t index, std::uint64_t seed) {
  const std::vector<pipeline::Output>& outputs = self.source.job.outputs;
  Row row;
  const auto place = [&](const std::vector<pipeline::Size>& sizes) {
    row.tensors = pipeline::SlotLayout(outputs, self.samples.views(), sizes, 1).tensors(1);
    row.memory.clear();
    std::vector<std::byte*> images;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      protocol::TensorInfo& tensor = row.tensors[i];
      tensor.offset = 0;
      std::byte* const memory =
          row.memory.emplace_back(std::make_unique_for_overwrite<std::byte[]>(tensor.bytes()))
              .get();
      if (outputs[i].kind == Kind::kImage) {
        tensor.shape.erase(tensor.shape.begin());
        images.push_back(memory);
      } else {
        self.source.write_number(outputs[i], index, memory);
      }
    }
    return images;
  };
  row.failure = self.samples.load(index, seed, place);
  return row;
}

// For each row the list of its arrays, or the message and the missing path of its failure. A number
// is an array of one. `begin_row` is called before each.
nb::list load(ImageLoader& self, const Numbers& indices, const Numbers& seeds,
              const nb::callable& begin_row) {
  nb::list rows;
  for (std::size_t number = 0; number < seeds.size(); ++number) {
    begin_row(number);
    Row row;
    without_gil([&] { row = load_row(self, indices.at(number), seeds[number]); });
    if (row.failure) {
      rows.append(
          nb::make_tuple(message_text(row.failure->message), file_name(row.failure->missing_path)));
      continue;
    }
    nb::list arrays;
    for (std::size_t i = 0; i < row.tensors.size(); ++i) {
      arrays.append(host_array(row.tensors[i], row.memory[i]));
    }
    rows.append(arrays);
  }
  return rows;
}

void bind_loading(nb::module_& module) {
  nb::class_<ImageLoader>(module, "ImageLoader")
      .def(
          "__init__",
          [](ImageLoader* self, const Source& source) { new (self) ImageLoader{source}; },
          nb::keep_alive<1, 2>())
      .def("expect",
           [](ImageLoader& self, const Numbers& indices) { self.samples.expect(indices); })
      .def("load", load)
      .def("take_work", [](ImageLoader& self) { return to_tuple(self.samples.take_work()); });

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
  const auto table = source.table.bytes();
  return nb::make_tuple(to_bytes(source.job.encode()), nb::bytes(table.data(), table.size()),
                        kPickleVersion);
}

void restore(Source& self, const nb::tuple& state) {
  const int version = state.size() > 2 ? nb::cast<int>(state[2]) : 1;
  if (version > kPickleVersion) {
    throw std::invalid_argument("this source was pickled by a later feedline; upgrade feedline");
  }
  const auto decode =
      version == 1 ? pipeline::NativeJob::decode_version_1 : pipeline::NativeJob::decode;
  const pipeline::NativeJob job = decode(to_string(nb::cast<nb::bytes>(state[0])));
  const auto block = std::make_shared<std::string>(to_string(nb::cast<nb::bytes>(state[1])));
  new (&self) Source({std::as_bytes(std::span(*block)), block}, job);
}

}  // namespace

void bind_sources(nb::module_& module) {
  module.def("check_ops", [](const std::vector<OpTuple>& ops) {
    const pipeline::Recipe checked(to_specs(ops));
  });
  module.attr("IMAGE_EXTENSIONS") = nb::tuple(nb::cast(pipeline::kImageExtensions));
  module.def("list_folder", list_folder);
  module.def("list_files", list_files);
  module.def("list_cells", list_cells);

  [[maybe_unused]] const nb::class_<Listing> opaque(module, "Listing");
  nb::class_<Source>(module, "Source")
      .def("__init__", make_source)
      .def("__len__", [](const Source& self) { return self.table.size(); })
      .def("__getstate__", save)
      .def("__setstate__", restore)
      .def("dtypes", dtypes)
      .def("samples", samples)
      .def("describe_step", &Source::describe_step, nb::arg().none(), nb::arg());
  bind_loading(module);
}

}  // namespace feedline::python
