#include "pipeline/render/pixel_format.hpp"

#include <cstring>

#include "pipeline/codecs/decoder.hpp"
#include "pipeline/pillow/layouts.hpp"
#include "pipeline/render/computed_values.hpp"

namespace feedline::pipeline {
namespace {

// Pixel x's channel c goes to out[x * kPixelStep + c * channel_step].
template <std::ptrdiff_t kPixelStep, class Element>
void look_up(const std::uint8_t* __restrict rgb, int width, const std::uint32_t* __restrict bits,
             Element* __restrict out, std::ptrdiff_t channel_step) {
#pragma GCC unroll 4
  for (std::ptrdiff_t x = 0; x < width; ++x) {
    for (std::ptrdiff_t c = 0; c < kChannels; ++c) {
      out[x * kPixelStep + c * channel_step] =
          bits[c * ValueTable::kLevels + rgb[x * kChannels + c]];
    }
  }
}

template <class Element>
void write_row_values(const PixelFormat& format, const std::uint8_t* rgb, Size size,
                      std::byte* row) {
  auto* const out = reinterpret_cast<Element*>(row);
  const ValueTable& values = *format.values;
  const std::size_t plane = format.layout == Layout::kChw ? size.pixels() : 0;
  const int done = values.formula ? compute_values(*values.formula, rgb, size.width,
                                                   reinterpret_cast<float*>(row), plane)
                                  : 0;
  rgb += row_bytes(done);
  if (plane != 0) {
    look_up<1>(rgb, size.width - done, values.bits.data(), out + done, size.pixels());
  } else {
    look_up<kChannels>(rgb, size.width - done, values.bits.data(), out + row_bytes(done), 1);
  }
}

}  // namespace

protocol::TensorInfo PixelFormat::batch(std::int64_t images, Size size) const {
  if (layout == Layout::kChw) return {dtype(), {images, kChannels, size.height, size.width}};
  return {dtype(), {images, size.height, size.width, kChannels}};
}

void PixelFormat::write_row(const std::uint8_t* rgb, int y, Size size, std::byte* image) const {
  const bool planar = layout == Layout::kChw;
  std::byte* const row = image + y * bytes({size.width, 1}) / (planar ? kChannels : 1);
  if (planar && y + 1 < size.height) {
    // A slot is not in the processor's cache, and it does not foresee three streams of short rows.
    const std::uint64_t length = bytes({size.width, 1}) / kChannels;
    for (int c = 0; c < kChannels; ++c) {
      const std::byte* const next = row + c * length * size.height + length;
      for (std::uint64_t at = 0; at < length; at += 64) __builtin_prefetch(next + at, 1);
    }
  }
  if (dtype() == protocol::DType::kFloat32) {
    write_row_values<std::uint32_t>(*this, rgb, size, row);
  } else if (values) {
    write_row_values<std::uint16_t>(*this, rgb, size, row);
  } else if (planar) {
    pillow::split_channels(rgb, size.width, reinterpret_cast<std::uint8_t*>(row), size.pixels());
  } else {
    std::memcpy(row, rgb, row_bytes(size.width));
  }
}

}  // namespace feedline::pipeline
