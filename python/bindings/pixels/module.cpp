#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include <bit>
#include <stdexcept>

#include "pipeline/pillow/colour.hpp"
#include "pipeline/pillow/layouts.hpp"
#include "pipeline/pillow/neighbours.hpp"
#include "pipeline/pillow/tensors.hpp"
#include "pipeline/render/levels.hpp"
#include "pipeline/render/renderer.hpp"

// The pixel work that executors do for Pillow. It links neither ZeroMQ nor CUDA.
namespace feedline::python {
namespace {

namespace nb = nanobind;
namespace pillow = pipeline::pillow;
using pipeline::Plan;
using pipeline::Size;

using Wide = nb::ndarray<std::uint8_t, nb::shape<-1, -1, pillow::kPixelBytes>, nb::c_contig,
                         nb::device::cpu>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

Size size_of(const Wide& pixels) {
  return {static_cast<int>(pixels.shape(1)), static_cast<int>(pixels.shape(0))};
}

pillow::Canvas canvas(const Wide& pixels) { return {pixels.data(), size_of(pixels)}; }

pipeline::Bytes bytes_of(const nb::bytes& file) {
  return {static_cast<const std::uint8_t*>(file.data()), file.size()};
}

void require_equal(Size one, Size other) {
  if (one != other) throw std::invalid_argument("the images differ in size");
}

// Packed images are bytes, which cost much less than arrays to make and to pass.
const std::uint8_t* packed_pixels(const nb::bytes& image, Size size) {
  if (image.size() != pipeline::row_bytes(size.width) * size.height) {
    throw std::invalid_argument("the image is not of that size");
  }
  return bytes_of(image).data();
}

template <class Fill>
nb::bytes make_packed(Size size, Fill fill) {
  nb::bytes image(nullptr, pipeline::row_bytes(size.width) * size.height);
  auto* const pixels = static_cast<std::uint8_t*>(const_cast<void*>(image.data()));
  {
    const nb::gil_scoped_release unlocked;
    fill(pixels);
  }
  return image;
}

nb::bytes render(pipeline::Decoder& decoder, const Plan& plan) {
  return make_packed(plan.size(), [&](std::uint8_t* pixels) {
    thread_local pipeline::Renderer renderer;
    renderer.render(decoder, plan, {}, reinterpret_cast<std::byte*>(pixels));
  });
}

// A plan may serve several images, so each step gives a new one.
void bind_plan(nb::module_& module) {
  nb::enum_<pipeline::Filter>(module, "Filter")
      .value("bilinear", pipeline::Filter::kBilinear)
      .value("bicubic", pipeline::Filter::kBicubic)
      .value("lanczos", pipeline::Filter::kLanczos)
      .value("box", pipeline::Filter::kBox);
  nb::class_<Plan>(module, "Plan")
      .def("__init__",
           [](Plan* plan, int width, int height) {
             new (plan) Plan({width, height});
           })
      .def("crop",
           [](Plan plan, int left, int top, int width, int height) {
             plan.crop(left, top, {width, height});
             return plan;
           })
      .def("resize",
           [](Plan plan, int width, int height, pipeline::Filter filter, bool may_start_along_y) {
             plan.resize({width, height}, filter, may_start_along_y);
             return plan;
           })
      .def("flip", [](Plan plan, bool left_right, bool top_bottom) {
        if (left_right) plan.flip_left_right();
        if (top_bottom) plan.flip_top_bottom();
        return plan;
      });
}

void bind_rendering(nb::module_& module) {
  module.def("plain_jpeg_length", [](const nb::bytes& file, int width, int height, int channels) {
    return pipeline::plain_jpeg_length(bytes_of(file), {width, height}, channels);
  });
  module.def("render_jpeg", [](const nb::bytes& file, const Plan& plan) {
    return render(*pipeline::open_jpeg(bytes_of(file)), plan);
  });
  module.def("render", [](const nb::bytes& image, int width, int height, const Plan& plan) {
    const Size size{width, height};
    return render(*pipeline::open_pixels({packed_pixels(image, size), size}), plan);
  });
}

void bind_layouts(nb::module_& module) {
  module.def("pack", [](const Wide& image) {
    return make_packed(size_of(image),
                       [&](std::uint8_t* out) { pillow::pack(canvas(image), out); });
  });
  module.def("unpack", [](const nb::bytes& image, std::uint8_t fourth, const Wide& out) {
    pillow::unpack(packed_pixels(image, size_of(out)), fourth, canvas(out));
  });
}

// Tensors come as addresses, since one that has lent its memory to an array cannot be resized.
void bind_tensors(nb::module_& module) {
  using Channels = std::array<float, pipeline::kChannels>;
  using Shape = std::array<int, 2>;  // The height comes first.
  module.attr("LEAST_CONVOLVED") =
      Shape{pillow::kLeastConvolved.height, pillow::kLeastConvolved.width};
  module.def(
      "convolve",
      [](std::uintptr_t plane, std::uintptr_t weights, Shape taps, std::uintptr_t out,
         Shape shape) {
        pillow::convolve(std::bit_cast<const float*>(plane), std::bit_cast<const float*>(weights),
                         {taps[1], taps[0]}, std::bit_cast<float*>(out), {shape[1], shape[0]});
      },
      Unlocked());
  module.def("to_planes", [](const nb::bytes& image, int width, int height, std::uintptr_t out) {
    const Size size{width, height};
    pillow::to_planes(packed_pixels(image, size), size.pixels(), std::bit_cast<float*>(out));
  });
  module.def("normalize", [](std::uintptr_t image, std::size_t pixels, bool is_planar,
                             Channels mean, Channels deviation, std::uintptr_t out) {
    pillow::normalize(std::bit_cast<const float*>(image), pixels, is_planar, {mean, deviation},
                      std::bit_cast<float*>(out));
  });
}

// The table, or None. `levels` is as long as `values`.
nb::object find_levels(const nb::ndarray<const float, nb::ndim<1>, nb::c_contig>& values,
                       std::uint64_t channel_stride,
                       const nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig>& levels) {
  if (levels.size() != values.size()) throw std::invalid_argument("the arrays differ in size");
  const auto lookup =
      pipeline::find_levels({values.data(), values.size()}, channel_stride, levels.data());
  return lookup ? nb::object(nb::bytes(lookup->table.data(), lookup->table.size())) : nb::none();
}

void bind_operations(nb::module_& module) {
  module.def(
      "rgb_to_hsv", [](const Wide& image) { pillow::rgb_to_hsv(canvas(image)); }, Unlocked());
  module.def(
      "hsv_to_rgb", [](const Wide& image) { pillow::hsv_to_rgb(canvas(image)); }, Unlocked());
  module.def("blend", [](const Wide& image, const Wide& other, float alpha) {
    require_equal(size_of(image), size_of(other));
    pillow::blend(canvas(image), canvas(other), alpha);
  });
  module.def(
      "filter_3x3",
      [](const Wide& image, const std::array<float, 9>& weights, float offset, const Wide& out) {
        require_equal(size_of(image), size_of(out));
        pillow::filter_3x3(canvas(image), weights, offset, canvas(out));
      },
      Unlocked());
  module.def(
      "warp",
      [](const Wide& image, const std::array<double, 6>& matrix, bool is_cubic, bool clears,
         const Wide& out) { pillow::warp(canvas(image), matrix, is_cubic, clears, canvas(out)); },
      Unlocked());
}

}  // namespace
}  // namespace feedline::python

NB_MODULE(_pixels, module) {
  feedline::python::bind_plan(module);
  feedline::python::bind_rendering(module);
  feedline::python::bind_layouts(module);
  feedline::python::bind_tensors(module);
  feedline::python::bind_operations(module);
  module.def("find_levels", feedline::python::find_levels);
}
