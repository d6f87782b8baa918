#pragma once

#include "pipeline/pillow/canvas.hpp"

namespace feedline::pipeline::pillow {

// In place.
void rgb_to_hsv(Canvas image);
void hsv_to_rgb(Canvas image);

// Moves `image` by `alpha` of the way to `other`, which is as large. Alpha may lie outside 0 to 1.
void blend(Canvas image, Canvas other, float alpha);

}  // namespace feedline::pipeline::pillow
