#pragma once

#include <cstddef>
#include <cstdint>

#include "pipeline/plan/value_table.hpp"

namespace feedline::pipeline {

// Writes the float32 values of a row's first pixels, and gives how many. That is none on a
// processor with no fused multiply-add. `plane` is the floats from one channel to the next, or 0 if
// the channels are interleaved. `rgb` is in Scratch memory.
int compute_values(const ValueFormula& formula, const std::uint8_t* rgb, int width, float* out,
                   std::size_t plane);

}  // namespace feedline::pipeline
