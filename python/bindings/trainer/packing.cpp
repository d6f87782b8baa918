#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "pipeline/tokens/documents.hpp"
#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {
namespace {

using Rows = nb::ndarray<std::int64_t, nb::ndim<2>, nb::c_contig>;
using Flags = nb::ndarray<const bool, nb::ndim<2>, nb::c_contig>;
using Counts = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig>;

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

}  // namespace

void bind_packing(nb::module_& module) {
  module.def("mark_documents", mark_documents, nb::arg(), nb::arg(), nb::arg().noconvert(),
             nb::arg().noconvert().none(), nb::arg().noconvert().none(), nb::arg());
}

}  // namespace feedline::python
