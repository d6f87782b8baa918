#pragma once

#include <array>

#include "pipeline/pillow/canvas.hpp"

// The operations that make each pixel from several neighbouring ones.
namespace feedline::pipeline::pillow {

// The weights' first row is for the pixels below. `out` is as large as `image`, and gets all but
// its border.
void filter_3x3(Canvas image, const std::array<float, 9>& weights, float offset, Canvas out);

// Pixel (x, y) of `out` is taken from (ax + by + c, dx + ey + f) of `image`, for `matrix` a to f.
// Where that lies outside, it is zeroed if `clears`, and otherwise kept.
void warp(Canvas image, const std::array<double, 6>& matrix, bool is_cubic, bool clears,
          Canvas out);

}  // namespace feedline::pipeline::pillow
