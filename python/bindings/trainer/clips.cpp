#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "pipeline/render/sample_decoder.hpp"
#include "python/bindings/trainer/bridge.hpp"
#include "python/bindings/trainer/outputs.hpp"

// Takes the frames of a video, which Python decodes, through the fused pass.
namespace feedline::python {
namespace {

using pipeline::kChannels;
using Window = nb::ndarray<const std::uint8_t, nb::shape<-1, -1, kChannels>, nb::device::cpu>;
using Target = nb::ndarray<nb::c_contig, nb::device::cpu>;

// A frame of which only the plan's window exists. Its strides may turn or mirror it.
class WindowDecoder : public pipeline::Decoder {
 public:
  WindowDecoder(const Window& pixels, pipeline::Size size)
      : first_(pixels.data()), down_(pixels.stride(0)), across_(pixels.stride(1)), size_(size) {}

  pipeline::Size size() const override { return size_; }

  void decode(pipeline::Rect window, pipeline::Scratch& scratch,
              const pipeline::StripSink& sink) override {
    const int width = window.x.size();
    const int height = window.y.size();
    const std::size_t length = pipeline::row_bytes(width);
    std::uint8_t* const strip = scratch.reserve(length * pipeline::kStripRows);
    for (int y = 0; y < height; y += pipeline::kStripRows) {
      const int rows = std::min(pipeline::kStripRows, height - y);
      const std::uint8_t* const from = first_ + y * down_;
      const bool has_slack =
          (height - y - rows) * down_ >= std::ptrdiff_t{pipeline::Scratch::kSlackBytes};
      if (across_ == kChannels && has_slack) {
        sink({from, static_cast<std::size_t>(down_), rows});
      } else {
        gather(from, {width, rows}, strip);
        sink({strip, length, rows});
      }
    }
  }

 private:
  void gather(const std::uint8_t* from, pipeline::Size size, std::uint8_t* strip) const {
    const std::size_t length = pipeline::row_bytes(size.width);
    const std::ptrdiff_t down = down_;
    const std::ptrdiff_t across = across_;
    if (across == kChannels) {
      for (int y = 0; y < size.height; ++y) {
        std::memcpy(strip + y * length, from + y * down, length);
      }
      return;
    }
    // By columns, since those of a turned frame are what lies together.
    for (int x = 0; x < size.width; ++x, from += across, strip += kChannels) {
      for (int y = 0; y < size.height; ++y) {
        std::memcpy(strip + y * length, from + y * down, kChannels);
      }
    }
  }

  const std::uint8_t* first_;
  std::ptrdiff_t down_;
  std::ptrdiff_t across_;
  pipeline::Size size_;
};

// One thread uses it, for one clip at a time.
class ClipRenderer {
 public:
  ClipRenderer(const OutputTuple& output, bool keeps_uint8)
      : view_(pipeline::SampleDecoder(to_outputs({output}), keeps_uint8).views().at(0)) {}

  // The type that is written, and the table of values if those are levels.
  nb::tuple format() const {
    nb::object table = nb::none();
    if (view_.is_looked_up) {
      table = nb::bytes(view_.recipe.values()->bits.data(), protocol::TableLookup::kBytes);
    }
    return nb::make_tuple(dtype_name(view_.format.dtype()), table);
  }

  // Draws the ops. Gives the output's height and width, then the window's top, bottom, left, right.
  nb::tuple plan(int height, int width, std::uint64_t seed) {
    source_ = {width, height};
    const pipeline::Plan& drawn = plan_.emplace(view_.recipe.plan(source_, seed));
    pipeline::check_output_size(drawn.size());
    window_ = pipeline::source_window(drawn);
    return nb::make_tuple(drawn.size().height, drawn.size().width, window_.y.begin, window_.y.end,
                          window_.x.begin, window_.x.end);
  }

  void render(const Window& pixels, const Target& target) {
    if (!plan_ || std::cmp_not_equal(pixels.shape(0), window_.y.size()) ||
        std::cmp_not_equal(pixels.shape(1), window_.x.size()) ||
        (pixels.size() != 0 && pixels.stride(2) != 1)) {
      throw std::logic_error("the pixels are not those of the plan's window");
    }
    const pipeline::Plan& drawn = *plan_;
    if (target.nbytes() != view_.format.bytes(drawn.size())) {
      throw std::logic_error("a frame was given memory of another size");
    }
    WindowDecoder decoder(pixels, source_);
    auto* const image = static_cast<std::byte*>(target.data());
    without_gil([&] { renderer_.render(decoder, drawn, view_.format, image); });
  }

 private:
  pipeline::SampleDecoder::View view_;
  pipeline::Renderer renderer_;
  pipeline::Size source_;
  pipeline::Rect window_;
  std::optional<pipeline::Plan> plan_;
};

}  // namespace

void bind_clips(nb::module_& module) {
  nb::class_<ClipRenderer>(module, "ClipRenderer")
      .def(nb::init<const OutputTuple&, bool>())
      .def("format", &ClipRenderer::format)
      .def("plan", &ClipRenderer::plan)
      .def("render", &ClipRenderer::render, nb::arg().noconvert(), nb::arg().noconvert());
}

}  // namespace feedline::python
