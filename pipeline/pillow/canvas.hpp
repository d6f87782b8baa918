#pragma once

#include <cstddef>
#include <cstdint>

#include "pipeline/plan/geometry.hpp"

// Pillow's operations with its own arithmetic, so that the bytes are the same. The order of each
// floating-point operation matters, and so does its precision.
namespace feedline::pipeline::pillow {

// Pillow gives a pixel of three channels a fourth byte, which some of its calls show.
inline constexpr int kPixelBytes = 4;

// Such pixels, with no gap between the rows.
struct Canvas {
  std::size_t stride() const { return static_cast<std::size_t>(size.width) * kPixelBytes; }
  std::size_t pixels() const { return size.pixels(); }
  std::uint8_t* row(int y) const { return bytes + y * stride(); }

  std::uint8_t* bytes = nullptr;
  Size size;
};

}  // namespace feedline::pipeline::pillow
