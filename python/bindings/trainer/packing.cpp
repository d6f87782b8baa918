#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "pipeline/tokens/documents.hpp"
#include "pipeline/tokens/packing.hpp"
#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {
namespace {

using Rows = nb::ndarray<std::int64_t, nb::ndim<2>, nb::c_contig>;
using Flags = nb::ndarray<const bool, nb::ndim<2>, nb::c_contig>;
using Counts = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig>;
using Lengths = nb::ndarray<const std::int32_t, nb::ndim<1>, nb::c_contig>;
using Numbers = nb::ndarray<std::int64_t, nb::ndim<1>, nb::c_contig>;

// Gives the documents' lengths, row after row.
std::vector<std::int64_t> mark_documents(const Flags& begins, const Counts& filled,
                                         const Rows& answers, const std::optional<Rows>& positions,
                                         const std::optional<Rows>& segments, bool are_labels) {
  const std::size_t count = answers.shape(0);
  const std::size_t length = answers.shape(1);
  const auto fits = [&](const std::optional<Rows>& rows) {
    return !rows || (rows->shape(0) == count && rows->shape(1) == length);
  };
  if (begins.shape(0) != count || begins.shape(1) != length + 1 || filled.size() != count ||
      !fits(positions) || !fits(segments)) {
    throw nb::value_error("the arrays of a batch of documents differ in shape");
  }
  const auto* const flags = reinterpret_cast<const std::uint8_t*>(begins.data());
  const auto kind = are_labels ? pipeline::Answers::labels : pipeline::Answers::next_tokens;
  std::vector<std::int64_t> lengths;
  for (std::size_t row = 0; row < count; ++row) {
    const auto tokens = static_cast<std::size_t>(filled(row));
    if (tokens > length) throw nb::value_error("a row is filled past its end");
    const auto part = [&](const Rows& rows) {
      return std::span(rows.data() + row * length, length);
    };
    pipeline::mark_documents({.begins = {flags + row * (length + 1), length + 1},
                              .filled = tokens,
                              .answers = part(answers),
                              .positions = positions ? part(*positions) : std::span<std::int64_t>(),
                              .segments = segments ? part(*segments) : std::span<std::int64_t>()},
                             kind, lengths);
  }
  return lengths;
}

// Writes the examples row after row, and each row's count of them. Gives the number of rows.
std::size_t pack_rows(const Lengths& lengths, std::int32_t row_length, const Numbers& examples,
                      const Numbers& sizes) {
  if (examples.size() != lengths.size() || sizes.size() != lengths.size()) {
    throw nb::value_error("each example needs a place, and may need a row");
  }
  pipeline::PackedRows rows;
  without_gil([&] { rows = pipeline::pack_rows({lengths.data(), lengths.size()}, row_length); });
  std::ranges::copy(rows.examples, examples.data());
  std::ranges::copy(rows.sizes, sizes.data());
  return rows.sizes.size();
}

// False if one is no int of 64 bits. NumPy takes several times as long, as it finds their type.
bool copy_integers(const nb::list& values, const Numbers& numbers) {
  if (values.size() != numbers.size()) throw nb::value_error("each integer needs a place");
  std::int64_t* const places = numbers.data();
  const auto count = static_cast<Py_ssize_t>(numbers.size());
  for (Py_ssize_t place = 0; place < count; ++place) {
    PyObject* const value = PyList_GetItem(values.ptr(), place);
    if (!PyLong_CheckExact(value)) return false;
    int overflow = 0;
    places[place] = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow != 0) return false;
  }
  return true;
}

}  // namespace

void bind_packing(nb::module_& module) {
  module.def("mark_documents", mark_documents, nb::arg(), nb::arg(), nb::arg().noconvert(),
             nb::arg().noconvert().none(), nb::arg().noconvert().none(), nb::arg());
  module.def("pack_rows", pack_rows, nb::arg(), nb::arg(), nb::arg().noconvert(),
             nb::arg().noconvert());
  module.def("copy_integers", copy_integers, nb::arg(), nb::arg().noconvert());
}

}  // namespace feedline::python
