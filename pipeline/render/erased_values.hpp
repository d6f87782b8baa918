#pragma once

#include <cstddef>

#include "pipeline/plan/retouch.hpp"
#include "pipeline/render/pixel_format.hpp"

namespace feedline::pipeline {

// Overwrites part of a finished image, whose format must have values.
void erase_values(const Erase& erase, const PixelFormat& format, Size size, std::byte* image);

}  // namespace feedline::pipeline
