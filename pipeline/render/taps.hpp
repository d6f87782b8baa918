#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "pipeline/plan/plan.hpp"

namespace feedline::pipeline {

// Weights are fixed-point, so sums are exact and every instruction set gives the same bytes.
inline constexpr int kWeightBits = 22;

// The weights of two neighbouring pixels. Vectors multiply 16 bits at a time, so each is split.
struct WeightPair {
  static constexpr int kLowBits = 8;

  std::int32_t weight(int which) const { return high[which] * (1 << kLowBits) + low[which]; }

  std::array<std::int16_t, 2> low{};
  std::array<std::int16_t, 2> high{};
};

// For each output pixel along one axis, the run of input pixels that it is a weighted sum of. The
// filters, their antialiasing and the rounding of each weight are Pillow's.
struct Taps {
  // Only for the pixels `wanted` of the axis's output.
  Taps(const Axis& axis, Filter filter, Span wanted);

  int size() const { return static_cast<int>(starts.size()); }
  const WeightPair* weights_of(int output) const {
    return &weights[static_cast<std::size_t>(output) * length / 2];
  }

  Span input;                        // The input pixels that matter.
  bool is_resampled = false;         // If not, each output is the pixel at its start, or is filled.
  int length = 0;                    // Of each run. It is even, and may pass input.end by one.
  std::vector<std::int32_t> starts;  // Relative to input.begin.
  std::vector<WeightPair> weights;
  std::vector<int> filled;  // The outputs that take the pass's fill colour, ascending.
};

}  // namespace feedline::pipeline
