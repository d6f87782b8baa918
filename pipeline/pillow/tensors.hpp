#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "pipeline/plan/geometry.hpp"

// torchvision's steps from an image to a tensor of floats, with torch's own arithmetic.
namespace feedline::pipeline::pillow {

// Three planes of levels divided by 255.
void to_planes(const std::uint8_t* rgb, std::size_t pixels, float* planes);

struct Normalization {
  std::array<float, kChannels> mean;
  std::array<float, kChannels> deviation;
};

// Both images are three planes, or else both have each pixel's channels together.
void normalize(const float* image, std::size_t pixels, bool is_planar, Normalization by,
               float* out);

// One plane, with no padding, as conv2d does it. `out` is at least kLeastConvolved, and the plane
// is larger by the size of the weights less one.
inline constexpr Size kLeastConvolved{32, 2};
void convolve(const float* plane, const float* weights, Size weights_size, float* out, Size size);

}  // namespace feedline::pipeline::pillow
