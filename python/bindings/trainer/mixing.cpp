#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "pipeline/mixing/deal.hpp"
#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {
namespace {

using pipeline::Deal;
using Numbers = nb::ndarray<std::int64_t, nb::ndim<1>, nb::c_contig>;

// Each of `turns` becomes the number of turns that its part has had before.
void deal(const Deal& self, const Numbers& turns, const Numbers& parts) {
  if (parts.size() != turns.size()) throw nb::value_error("each turn needs a place for its part");
  for (std::size_t place = 0; place < turns.size(); ++place) {
    const Deal::Turn turn = self.at(static_cast<std::uint64_t>(turns(place)));
    parts(place) = static_cast<std::int64_t>(turn.part);
    turns(place) = static_cast<std::int64_t>(turn.earlier);
  }
}

}  // namespace

void bind_mixing(nb::module_& module) {
  nb::class_<Deal>(module, "Deal")
      .def("__init__",
           [](Deal* self, const std::vector<double>& weights) { new (self) Deal(weights); })
      .def("deal", deal, nb::arg().noconvert(), nb::arg().noconvert())
      .def("counts", &Deal::counts);
}

}  // namespace feedline::python
