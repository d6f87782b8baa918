#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline::pipeline {

// Multiplies each level's distance from a base by a factor, with the bytes of Pillow 13's blend.
// Older releases round down, where it rounds to the nearest level.
class Blend {
 public:
  explicit Blend(float factor);

  // In place. The count is a multiple of Planes::kPaddedTo.
  void apply(const std::uint8_t* bases, std::size_t count, std::uint8_t* levels) const;

 private:
  float factor_;
  // Whether 16-bit lanes give the same bytes, with factor - 1 as (coarse + fine / 65536) / 128.
  bool fits_integers_ = false;
  std::int16_t coarse_ = 0;
  std::int16_t fine_ = 0;
};

}  // namespace feedline::pipeline
