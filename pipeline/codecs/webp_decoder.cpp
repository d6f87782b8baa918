#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>

#include "pipeline/codecs/decoder.hpp"

namespace feedline::pipeline {
namespace {

void check(VP8StatusCode status) {
  if (status == VP8_STATUS_NOT_ENOUGH_DATA || status == VP8_STATUS_SUSPENDED) throw_truncated();
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status != VP8_STATUS_OK) throw_corrupt("WebP", "a bitstream error");
}

// Lossy chroma is interpolated from its neighbours, and a crop must begin on an even pixel.
Span with_margin(Span span, int size) {
  return {std::max(span.begin / 2 * 2 - 2, 0), std::min(span.end + 2, size)};
}

class WebpDecoder : public Decoder {
 public:
  explicit WebpDecoder(Bytes file) : file_(file) {
    WebPInitDecoderConfig(&config_);
    check(WebPGetFeatures(file.data(), file.size(), &config_.input));
  }

  Size size() const override { return {config_.input.width, config_.input.height}; }

  void decode(Rect window, Scratch& scratch, const StripSink& sink) override {
    sink(config_.input.has_animation != 0 ? first_frame(window, scratch) : still(window, scratch));
  }

 private:
  Strip still(Rect window, Scratch& scratch) {
    const Span x = with_margin(window.x, size().width);
    const Span y = with_margin(window.y, size().height);
    config_.options.use_cropping = 1;
    config_.options.crop_left = x.begin;
    config_.options.crop_top = y.begin;
    config_.options.crop_width = x.size();
    config_.options.crop_height = y.size();

    const std::size_t stride = row_bytes(x.size());
    std::uint8_t* const pixels = scratch.reserve(stride * y.size());
    config_.output.colorspace = MODE_RGB;
    config_.output.is_external_memory = 1;
    config_.output.u.RGBA = {pixels, static_cast<int>(stride), stride * y.size()};
    check(WebPDecode(file_.data(), file_.size(), &config_));
    return {pixels + (window.y.begin - y.begin) * stride + row_bytes(window.x.begin - x.begin),
            stride, window.y.size()};
  }

  Strip first_frame(Rect window, Scratch& scratch) const {
    const WebPData data{file_.data(), file_.size()};
    const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> animation(
        WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
    std::uint8_t* rgba = nullptr;
    int timestamp_ms = 0;
    if (!animation || WebPAnimDecoderGetNext(animation.get(), &rgba, &timestamp_ms) == 0) {
      throw_corrupt("WebP", "the animation cannot be read");
    }
    const std::size_t stride = row_bytes(window.x.size());
    std::uint8_t* const pixels = scratch.reserve(stride * window.y.size());
    std::uint8_t* out = pixels;
    for (std::ptrdiff_t y = window.y.begin; y < window.y.end; ++y) {
      for (int x = window.x.begin; x < window.x.end; ++x) {
        out = std::copy_n(rgba + 4 * (y * size().width + x), kChannels, out);
      }
    }
    return {pixels, stride, window.y.size()};
  }

  Bytes file_;
  WebPDecoderConfig config_{};
};

}  // namespace

std::unique_ptr<Decoder> open_webp(Bytes file) { return std::make_unique<WebpDecoder>(file); }

}  // namespace feedline::pipeline
