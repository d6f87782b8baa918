#include "pipeline/render/pixel_format.hpp"

#include <cstring>

namespace feedline::pipeline {
namespace {

// `convert(channel, level)` gives an Element.
template <class Element, class Convert>
void scatter(const std::uint8_t* __restrict rgb, int y, Size size, Layout layout, std::byte* image,
             Convert convert) {
  const std::ptrdiff_t width = size.width;
  if (layout == Layout::kHwc) {
    Element* __restrict const out = reinterpret_cast<Element*>(image) + y * width * kChannels;
    for (std::ptrdiff_t i = 0; i < width * kChannels; i += kChannels) {
      for (int c = 0; c < kChannels; ++c) out[i + c] = convert(c, rgb[i + c]);
    }
  } else {
    for (int c = 0; c < kChannels; ++c) {
      Element* __restrict const out = reinterpret_cast<Element*>(image) + c * size.pixels() + y * width;
      for (std::ptrdiff_t x = 0; x < width; ++x) out[x] = convert(c, rgb[x * kChannels + c]);
    }
  }
}

}  // namespace

std::vector<std::int64_t> PixelFormat::batch_shape(std::int64_t images, Size size) const {
  if (layout == Layout::kChw) return {images, kChannels, size.height, size.width};
  return {images, size.height, size.width, kChannels};
}

void PixelFormat::write_row(const std::uint8_t* rgb, int y, Size size, std::byte* image) const {
  if (!values) {
    scatter<std::uint8_t>(rgb, y, size, layout, image, [](int, std::uint8_t level) { return level; });
    return;
  }
  const auto look_up = [bits = values->bits.data()](std::size_t channel, std::uint8_t level) {
    return bits[channel * ValueTable::kLevels + level];
  };
  if (values->dtype == protocol::DType::kFloat32) {
    scatter<std::uint32_t>(rgb, y, size, layout, image, look_up);
  } else {
    scatter<std::uint16_t>(rgb, y, size, layout, image, look_up);
  }
}

}  // namespace feedline::pipeline
