#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "actors/system/host_memory.hpp"
#include "pipeline/files/index_store.hpp"
#include "python/bindings/trainer/bridge.hpp"
#include "python/bindings/trainer/outputs.hpp"
#include "python/bindings/trainer/pillow.hpp"
#include "trainer_client/core/index_sequence.hpp"

// What the sources that read their records in Python need: a decoder, a shuffle and shared memory.
namespace feedline::python {
namespace {

using Number = std::uint64_t;
using Target = nb::ndarray<nb::c_contig, nb::device::cpu>;

// Makes a sample's images from files' contents. One thread uses it.
class ContentDecoder {
 public:
  // Decoders with one `name` share the indexes of that many `files`.
  ContentDecoder(const std::vector<OutputTuple>& outputs, bool keeps_uint8, const std::string& name,
                 Number files)
      : decoder_(to_outputs(outputs), keeps_uint8),
        indexes_(pipeline::IndexStore::make(name, files)) {}

  // For each view the type that is written, and the table of values if those are levels.
  nb::list formats() const {
    nb::list formats;
    for (const pipeline::SampleDecoder::View& view : decoder_.views()) {
      nb::object table = nb::none();
      if (view.is_looked_up) {
        table = nb::bytes(view.recipe.values()->bits.data(), protocol::TableLookup::kBytes);
      }
      formats.append(nb::make_tuple(dtype_name(view.format.dtype()), table));
    }
    return formats;
  }

  // Each column has a content and its stamp, and their files are numbered from `first_file`.
  // `place` is given each view's height and width, and gives an array for each. The result is None,
  // or the column that has failed and why.
  nb::object decode(const std::vector<nb::bytes>& contents, const std::vector<Number>& stamps,
                    Number first_file, Number seed, const nb::callable& place) {
    std::vector<pipeline::Bytes> files;
    files.reserve(contents.size());
    for (const nb::bytes& content : contents) {
      files.emplace_back(static_cast<const std::uint8_t*>(content.data()), content.size());
    }
    const auto open = [&](std::size_t column) {
      const pipeline::Bytes file = files.at(column);
      if (!indexes_) return pipeline::open_image(file);
      const pipeline::FileStamp stamp{stamps.at(column), std::ssize(file)};
      return pipeline::open_image(file, indexes_->indexing_for(first_file + column, stamp, file));
    };
    const auto ask_pillow = [&](std::size_t column) {
      std::string cell(1, '\0');
      cell.append(reinterpret_cast<const char*>(files[column].data()), files[column].size());
      return read_with_pillow(cell);
    };
    std::vector<Target> targets;
    std::optional<pipeline::SampleDecoder::Fault> fault;
    without_gil([&] {
      fault =
          decoder_.decode(open, ask_pillow, seed, [&](const std::vector<pipeline::Size>& sizes) {
            return ask_for_memory(place, sizes, targets);
          });
    });
    if (!fault) return nb::none();
    try {
      std::rethrow_exception(fault->cause);
    } catch (const std::runtime_error& error) {
      return nb::make_tuple(fault->column, message_text(error.what()));
    }
  }

 private:
  std::vector<std::byte*> ask_for_memory(const nb::callable& place,
                                         const std::vector<pipeline::Size>& sizes,
                                         std::vector<Target>& targets) const {
    const nb::gil_scoped_acquire gil;
    nb::list sides;
    for (const pipeline::Size size : sizes) sides.append(nb::make_tuple(size.height, size.width));
    targets = nb::cast<std::vector<Target>>(place(sides), /*convert=*/false);
    std::vector<std::byte*> memory;
    for (std::size_t view = 0; view < sizes.size(); ++view) {
      if (targets.at(view).nbytes() != decoder_.views()[view].format.bytes(sizes[view])) {
        throw std::logic_error("an image was given memory of another size");
      }
      memory.push_back(static_cast<std::byte*>(targets[view].data()));
    }
    return memory;
  }

  pipeline::FallbackDecoder decoder_;
  std::shared_ptr<pipeline::IndexStore> indexes_;  // It may be null.
};

void permute(const nb::ndarray<std::int64_t, nb::ndim<1>, nb::c_contig>& positions, Number size,
             Number key) {
  for (std::int64_t& position : std::span(positions.data(), positions.size())) {
    if (static_cast<Number>(position) >= size) throw nb::index_error("a position is past the end");
    position = static_cast<std::int64_t>(client::permute(position, size, key));
  }
}

}  // namespace

void bind_records(nb::module_& module) {
  nb::class_<ContentDecoder>(module, "ContentDecoder")
      .def(nb::init<const std::vector<OutputTuple>&, bool, const std::string&, Number>())
      .def("formats", &ContentDecoder::formats)
      .def("decode", &ContentDecoder::decode);

  nb::class_<sys::HostMemory>(module, "HostMemory")
      .def(nb::init<const std::string&, std::size_t>())
      .def("fileno", &sys::HostMemory::fd)
      .def(
          "array",
          [](const sys::HostMemory& self) {
            return nb::ndarray<nb::numpy, std::uint8_t>(self.bytes().data(), {self.bytes().size()});
          },
          nb::rv_policy::reference_internal);

  module.def("permute", permute, nb::arg().noconvert(), nb::arg(), nb::arg());
  module.def("derive_seeds", [](Number seed, std::vector<Number> branches) {
    for (Number& branch : branches) branch = protocol::derive_seed(seed, branch);
    return branches;
  });
}

}  // namespace feedline::python
