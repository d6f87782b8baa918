#pragma once

#include <cstdint>

#include "pipeline/pillow/canvas.hpp"

// Between Pillow's pixels, packed RGB and planes.
namespace feedline::pipeline::pillow {

void pack(Canvas image, std::uint8_t* rgb);
void unpack(const std::uint8_t* rgb, std::uint8_t fourth, Canvas image);

// Writes a row's reds at `out`, its greens one `plane` on and its blues two, and nothing else.
void split_channels(const std::uint8_t* rgb, std::size_t width, std::uint8_t* out,
                    std::size_t plane);

// The reverse.
void merge_channels(const std::uint8_t* planes, std::size_t plane, std::size_t width,
                    std::uint8_t* rgb);

}  // namespace feedline::pipeline::pillow
