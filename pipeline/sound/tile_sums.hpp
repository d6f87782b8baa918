#pragma once

#include <cstdint>

namespace feedline::pipeline::sound {

// The sums fill 12 of AVX2's 16 registers, so that arithmetic sets the pace and not loading.
inline constexpr std::int64_t kTileOutputs = 16;
inline constexpr std::int64_t kTileSignals = 6;

// sums[signal][output] is the sum of signals[signal][row] * tile[row][output], in order of rows.
void sum_tile(const float* tile, std::int64_t rows, const float* const* signals, float* sums);

}  // namespace feedline::pipeline::sound
