#include <algorithm>
#include <cstring>

#include "pipeline/render/decoder.hpp"

namespace feedline::pipeline {
namespace {

class PixelsDecoder : public Decoder {
 public:
  PixelsDecoder(const std::uint8_t* rgb, Size size) : rgb_(rgb), size_(size) {}

  Size size() const override { return size_; }

  // A sink may read past the end of a strip, which `rgb_` has no room for.
  void decode(Window window, Scratch& scratch, const StripSink& sink) override {
    const std::size_t stride = row_bytes(window.x.size());
    std::uint8_t* const strip = scratch.reserve(stride * kStripRows);
    for (int y = window.y.begin; y < window.y.end; y += kStripRows) {
      const int rows = std::min(kStripRows, window.y.end - y);
      for (int row = 0; row < rows; ++row) {
        std::memcpy(strip + row * stride,
                    rgb_ + (y + row) * row_bytes(size_.width) + row_bytes(window.x.begin), stride);
      }
      sink({strip, stride, rows});
    }
  }

 private:
  const std::uint8_t* rgb_;
  Size size_;
};

}  // namespace

std::unique_ptr<Decoder> open_pixels(const std::uint8_t* rgb, Size size) {
  return std::make_unique<PixelsDecoder>(rgb, size);
}

}  // namespace feedline::pipeline
