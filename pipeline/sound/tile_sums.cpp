#include "pipeline/sound/tile_sums.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/sound/tile_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::sound::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, kTileOutputs / 2>;
using Floats = hn::Vec<Tag>;

HWY_INLINE void add(float input, Floats left, Floats right, Floats& left_sum, Floats& right_sum) {
  const Floats spread = hn::Set(Tag(), input);
  left_sum = hn::MulAdd(spread, left, left_sum);
  right_sum = hn::MulAdd(spread, right, right_sum);
}

HWY_INLINE void store(Floats left, Floats right, float* sums) {
  hn::StoreU(left, Tag(), sums);
  hn::StoreU(right, Tag(), sums + hn::Lanes(Tag()));
}

// Each sum has a name, since some instruction sets allow no array of vectors.
void sum_rows(const float* tile, std::int64_t rows, const float* const* signals, float* sums) {
  static_assert(kTileSignals == 6);
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(Tag()));
  for (std::int64_t output = 0; output < kTileOutputs; output += 2 * lanes) {
    Floats l0 = hn::Zero(Tag()), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0;
    Floats r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0;
    for (std::int64_t row = 0; row < rows; ++row) {
      const Floats left = hn::LoadU(Tag(), tile + row * kTileOutputs + output);
      const Floats right = hn::LoadU(Tag(), tile + row * kTileOutputs + output + lanes);
      add(signals[0][row], left, right, l0, r0);
      add(signals[1][row], left, right, l1, r1);
      add(signals[2][row], left, right, l2, r2);
      add(signals[3][row], left, right, l3, r3);
      add(signals[4][row], left, right, l4, r4);
      add(signals[5][row], left, right, l5, r5);
    }
    store(l0, r0, sums + output);
    store(l1, r1, sums + output + kTileOutputs);
    store(l2, r2, sums + output + 2 * kTileOutputs);
    store(l3, r3, sums + output + 3 * kTileOutputs);
    store(l4, r4, sums + output + 4 * kTileOutputs);
    store(l5, r5, sums + output + 5 * kTileOutputs);
  }
}

}  // namespace feedline::pipeline::sound::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline::sound {

HWY_EXPORT(sum_rows);

void sum_tile(const float* tile, std::int64_t rows, const float* const* signals, float* sums) {
  HWY_DYNAMIC_DISPATCH(sum_rows)(tile, rows, signals, sums);
}

}  // namespace feedline::pipeline::sound
#endif
