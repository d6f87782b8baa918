#pragma once

#include "pipeline/retouch/planes.hpp"

namespace feedline::pipeline {

// In place. It gives the bytes of Pillow's round trip through HSV, in one pass.
void shift_hue(Planes image, std::uint8_t steps);

}  // namespace feedline::pipeline
