#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "pipeline/tokens/window_reader.hpp"
#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {
namespace {

namespace tokens = pipeline::tokens;
using tokens::WindowReader;

template <class T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Piece = std::tuple<std::size_t, std::uint64_t, nb::bytes>;

template <class T>
T* data_of(const Matrix<T>& matrix, std::size_t rows, std::int64_t columns) {
  if (matrix.shape(0) != rows || matrix.shape(1) != static_cast<std::size_t>(columns)) {
    throw nb::value_error("an array does not have the batch's shape");
  }
  return matrix.data();
}

// Gives None once the batch is complete, a list of the remote ranges that it still needs, or a
// tuple of a file at fault, an errno and the damage.
nb::object read(const WindowReader& self, const std::vector<std::int64_t>& windows,
                const Matrix<std::int64_t>& input_ids, const Matrix<std::int64_t>& answers,
                const std::optional<Matrix<bool>>& begins, bool is_streamed,
                const std::vector<Piece>& pieces) {
  const tokens::Rows rows{data_of(input_ids, windows.size(), self.length()),
                          data_of(answers, windows.size(), self.length()),
                          begins ? data_of(*begins, windows.size(), self.length() + 1) : nullptr,
                          is_streamed};
  tokens::Fetched fetched;
  for (const auto& [file, start, bytes] : pieces) {
    fetched[{file, start}] = {bytes.c_str(), bytes.size()};
  }
  tokens::BatchReads reads(fetched);
  try {
    without_gil([&] { self.read(windows, rows, reads); });
  } catch (const tokens::FileFault& fault) {
    return nb::make_tuple(fault.file, fault.code, fault.what());
  }
  if (reads.wanted().empty()) return nb::none();
  nb::list wanted;
  for (const auto& [file, start, stop] : reads.wanted()) {
    wanted.append(nb::make_tuple(file, start, stop));
  }
  return wanted;
}

}  // namespace

void bind_tokens(nb::module_& module) {
  nb::class_<WindowReader>(module, "WindowReader")
      .def(nb::init<std::int64_t, bool>())
      .def(
          "add_file",
          [](WindowReader& self, const nb::bytes& path, std::uint64_t size,
             std::optional<std::uint64_t> modified_ns) {
            return self.add_file(to_string(path), size, modified_ns);
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("add_tokens",
           [](WindowReader& self, std::size_t file, std::uint64_t start, std::int64_t count,
              std::size_t bytes, bool is_signed, bool is_big_endian) {
             self.add_tokens(file, start, count, {bytes, is_signed, is_big_endian});
           })
      .def("add_index", &WindowReader::add_index)
      .def("end_corpus", &WindowReader::end_corpus, nb::arg().none())
      .def("read", read, nb::arg(), nb::arg().noconvert(), nb::arg().noconvert(),
           nb::arg().noconvert().none(), nb::arg(), nb::arg());
}

}  // namespace feedline::python
