#pragma once

#include <cstdint>
#include <vector>

#include "pipeline/plan/plan.hpp"

namespace feedline::pipeline {

// Weights are fixed-point, so sums are exact and every instruction set gives the same bytes.
inline constexpr int kWeightBits = 14;

// For each output pixel along one axis, the run of input pixels that it is a weighted sum of. The
// filters and their antialiasing are Pillow's.
struct Taps {
  // The kernels take weights in pairs.
  static constexpr int kGroup = 2;

  // Only for the pixels `wanted` of the axis's output.
  Taps(const Axis& axis, Filter filter, Span wanted);

  int size() const { return static_cast<int>(starts.size()); }
  const std::int16_t* weights_of(int output) const {
    return &weights[static_cast<std::size_t>(output) * length];
  }

  Span input;                         // The input pixels that matter.
  int length = 0;                     // Weights for each output; runs may pass input.end by one.
  std::vector<std::int32_t> starts;   // Relative to input.begin.
  std::vector<std::int16_t> weights;  // Each run's sum is 1 << kWeightBits, or 0 if it is filled.
  std::vector<int> filled;            // The outputs that take the pass's fill colour, ascending.
};

}  // namespace feedline::pipeline
