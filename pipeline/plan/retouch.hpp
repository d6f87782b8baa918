#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "pipeline/plan/geometry.hpp"

// What can be done to a whole image without changing its size. Every parameter is already drawn.
namespace feedline::pipeline {

// Pillow's ImageEnhance: a factor of 0 takes the quality away, and 1 changes nothing.
struct Enhance {
  enum class Quality : std::uint8_t { kBrightness, kContrast, kSaturation, kSharpness };

  Quality quality = Quality::kBrightness;
  float factor = 1;
};

// Adds to the hue of Pillow's HSV, modulo 256.
struct ShiftHue {
  std::uint8_t steps = 0;
};

struct Grayscale {};

// Inverts the levels from `threshold` up, which is from 0 to 256.
struct Solarize {
  int threshold = 0;
};

struct Posterize {
  int bits = 8;
};

struct AutoContrast {};
struct Equalize {};

// A Gaussian, with the image reflected at its edges.
struct Blur {
  Size kernel;
  double sigma = 1;
};

// Point (x, y) is taken from (ax + by + c, dx + ey + f), for `matrix` a to f. It may turn, shear by
// up to 45 degrees and shift by up to the image's size.
struct Warp {
  enum class Sampling : std::uint8_t { kNearest, kBilinear, kBicubic };

  std::array<double, 6> matrix = {1, 0, 0, 0, 1, 0};
  Sampling sampling = Sampling::kNearest;
  Rgb fill = {};
};

struct Erase {
  Rect area;
  std::array<float, kChannels> colour = {};
  std::optional<std::uint64_t> noise_seed = {};  // For standard normal noise in place of `colour`.
};

using Retouch = std::variant<Enhance, ShiftHue, Grayscale, Solarize, Posterize, AutoContrast,
                             Equalize, Blur, Warp, Erase>;

}  // namespace feedline::pipeline
