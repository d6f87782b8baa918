#pragma once

#include <cstdint>

#include "pipeline/pillow/canvas.hpp"

// Between Pillow's pixels and packed RGB.
namespace feedline::pipeline::pillow {

void pack(Canvas image, std::uint8_t* rgb);
void unpack(const std::uint8_t* rgb, std::uint8_t fourth, Canvas image);

}  // namespace feedline::pipeline::pillow
