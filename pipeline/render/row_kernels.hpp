#pragma once

#include <cstddef>
#include <cstdint>

#include "pipeline/codecs/decoder.hpp"
#include "pipeline/render/taps.hpp"

// The SIMD kernels, dispatched at run time. The resamplers' buffers are Scratch memory. Like
// Pillow, a pass resamples along x first and rounds to bytes in between.
namespace feedline::pipeline {

// resample_x() may write this far past the end of each output row.
inline constexpr std::size_t kRowOverrunBytes = 16;

void resample_x(Strip input, const Taps& taps, std::uint8_t* out, std::size_t out_stride);

// One output row, `bytes` long, as the weighted sum of `input`'s rows, of which there are an even
// number.
void resample_y(Strip input, const WeightPair* weights, std::size_t bytes, std::uint8_t* out);

}  // namespace feedline::pipeline
