#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include "pipeline/sound/mp3_frames.hpp"
#include "pipeline/sound/resampler.hpp"
#include "pipeline/sound/stereo.hpp"
#include "python/bindings/trainer/bridge.hpp"

namespace feedline::python {
namespace {

using pipeline::sound::Resampler;
template <class T>
using Row = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void resample(const Resampler& self, const Row<const float>& stored, std::int64_t stored_start,
              const Row<float>& out, std::int64_t start) {
  if (start < 0) throw nb::value_error("no output comes before the first");
  without_gil([&] {
    self.run({stored.data(), stored.size()}, stored_start, {out.data(), out.size()}, start);
  });
}

void mix_stereo(const Row<const std::int16_t>& pairs, const Row<float>& out) {
  if (pairs.size() != 2 * out.size()) throw nb::value_error("each output needs two samples");
  pipeline::sound::mix_stereo(pairs.data(), {out.data(), out.size()});
}

// As the bytes of int64s, since a long file has too many for a list to be quick.
nb::bytes mp3_borders(const nb::bytes& bytes, std::size_t start, std::uint32_t like) {
  const std::span all(static_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  const auto borders = pipeline::sound::mp3_borders(all.subspan(std::min(start, all.size())), like);
  return nb::bytes(borders.data(), std::span(borders).size_bytes());
}

}  // namespace

void bind_sound(nb::module_& module) {
  nb::class_<Resampler>(module, "Resampler")
      .def(nb::init<int, int>())
      .def("inputs_for", &Resampler::inputs_for)
      .def("run", resample, nb::arg().noconvert(), nb::arg(), nb::arg().noconvert(), nb::arg());
  module.def("mix_stereo", mix_stereo, nb::arg().noconvert(), nb::arg().noconvert());
  module.def("mp3_borders", mp3_borders);
}

}  // namespace feedline::python
