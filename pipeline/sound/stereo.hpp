#pragma once

#include <cstdint>
#include <span>

namespace feedline::pipeline::sound {

// The mean of each left and right sample, with full scale as 1. It is exact. `pairs` has two
// values for each of `out`.
void mix_stereo(const std::int16_t* pairs, std::span<float> out);

}  // namespace feedline::pipeline::sound
