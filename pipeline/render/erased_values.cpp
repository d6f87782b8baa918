#include "pipeline/render/erased_values.hpp"

#include <algorithm>
#include <stdexcept>

#include "pipeline/retouch/noise.hpp"

namespace feedline::pipeline {
namespace {

// It goes channel by channel in either layout, so that a seed gives both the same noise.
template <class Element>
void erase_elements(const Erase& erase, const PixelFormat& format, Size size, Element* image) {
  const bool planar = format.layout == Layout::kChw;
  const std::size_t step = planar ? 1 : kChannels;
  const std::size_t width = erase.area.x.size();
  Noise noise(erase.noise_seed.value_or(0));
  for (int channel = 0; channel < kChannels; ++channel) {
    Element* const first = image + channel * (planar ? size.pixels() : 1);
    const auto colour = static_cast<Element>(bits_of(erase.colour[channel], format.dtype()));
    for (std::size_t y = erase.area.y.begin; y < static_cast<std::size_t>(erase.area.y.end); ++y) {
      Element* const row = first + (y * size.width + erase.area.x.begin) * step;
      if (erase.noise_seed) {
        noise.write(Noise::table(format.dtype()), width, step, row);
      } else if (planar) {
        std::fill_n(row, width, colour);
      } else {
        for (std::size_t x = 0; x < width; ++x) row[x * kChannels] = colour;
      }
    }
  }
}

}  // namespace

void erase_values(const Erase& erase, const PixelFormat& format, Size size, std::byte* image) {
  if (!format.values) {
    throw std::logic_error("an image that is erased after Normalize cannot be kept as uint8");
  }
  if (format.dtype() == protocol::DType::kFloat32) {
    erase_elements(erase, format, size, reinterpret_cast<std::uint32_t*>(image));
  } else {
    erase_elements(erase, format, size, reinterpret_cast<std::uint16_t*>(image));
  }
}

}  // namespace feedline::pipeline
