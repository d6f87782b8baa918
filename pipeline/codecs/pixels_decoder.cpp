#include <algorithm>
#include <cstring>

#include "pipeline/codecs/decoder.hpp"

namespace feedline::pipeline {
namespace {

constexpr int kRowsAtOnce = 2;
constexpr int kRowsAhead = 4;
constexpr std::size_t kCacheLineBytes = 64;

class PixelsDecoder : public Decoder {
 public:
  explicit PixelsDecoder(Pixels pixels) : pixels_(pixels) {}

  Size size() const override { return pixels_.size; }

  void decode(Rect window, Scratch& scratch, const StripSink& sink) override {
    const std::size_t stride = row_bytes(pixels_.size.width);
    const std::size_t length = row_bytes(window.x.size());
    const auto row = [&](int y) { return pixels_.rgb + y * stride + row_bytes(window.x.begin); };
    if (pixels_.has_slack) {
      for (int y = window.y.begin; y < window.y.end; y += kRowsAtOnce) {
        // The rows are too short for the processor to see for itself what comes next.
        const int end = std::min(y + kRowsAhead + kRowsAtOnce, window.y.end);
        for (int next = y + kRowsAhead; next < end; ++next) {
          for (std::size_t at = 0; at < length; at += kCacheLineBytes)
            __builtin_prefetch(row(next) + at);
        }
        sink({row(y), stride, std::min(kRowsAtOnce, window.y.end - y)});
      }
      return;
    }
    std::uint8_t* const strip = scratch.reserve(length * kStripRows);
    for (int y = window.y.begin; y < window.y.end; y += kStripRows) {
      const int rows = std::min(kStripRows, window.y.end - y);
      for (int i = 0; i < rows; ++i) std::memcpy(strip + i * length, row(y + i), length);
      sink({strip, length, rows});
    }
  }

 private:
  Pixels pixels_;
};

}  // namespace

std::unique_ptr<Decoder> open_pixels(Pixels pixels) {
  return std::make_unique<PixelsDecoder>(pixels);
}

}  // namespace feedline::pipeline
