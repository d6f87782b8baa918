#include "pipeline/retouch/blend.hpp"

#include <algorithm>
#include <cmath>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/retouch/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void blend_integers(const std::uint8_t* bases, std::size_t count, std::int16_t coarse,
                    std::int16_t fine, std::uint8_t* levels) {
  const hn::CappedTag<std::int16_t, 16> d;
  const hn::Rebind<std::uint8_t, decltype(d)> narrow;
  for (std::size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto level = hn::PromoteTo(d, hn::LoadU(narrow, levels + i));
    const auto distance = hn::Sub(level, hn::PromoteTo(d, hn::LoadU(narrow, bases + i)));
    const auto product =
        hn::Add(hn::Mul(distance, hn::Set(d, coarse)), hn::MulHigh(distance, hn::Set(d, fine)));
    const auto change = hn::ShiftRight<7>(hn::Add(product, hn::Set(d, 64)));
    hn::StoreU(hn::DemoteTo(narrow, hn::Add(level, change)), narrow, levels + i);
  }
}

// The compiler vectorises it.
void blend_floats(const std::uint8_t* HWY_RESTRICT bases, std::size_t count, float factor,
                  std::uint8_t* HWY_RESTRICT levels) {
  for (std::size_t i = 0; i < count; ++i) {
    const auto distance = static_cast<float>(static_cast<std::int16_t>(levels[i] - bases[i]));
    const float level = static_cast<float>(bases[i]) + factor * distance + 0.5F;
    levels[i] = std::min(std::max(static_cast<int>(level), 0), 255);
  }
}

}  // namespace feedline::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline {

HWY_EXPORT(blend_integers);
HWY_EXPORT(blend_floats);

// From 256 up, any distance but 0 leads to black or white.
Blend::Blend(float factor) : factor_(std::min(factor, 256.0F)) {
  // Where a product is this near a half, the rounding errors of floats decide the level.
  constexpr double kDoubt = 1e-4;
  if (factor >= 2) return;
  for (int distance = 1; distance <= 255; ++distance) {
    const double product = static_cast<double>(factor) * distance;
    if (std::abs(product - static_cast<int>(product) - 0.5) < kDoubt) return;
  }
  const auto fixed = static_cast<int>(std::lround((factor - 1.0) * (1 << 23)));
  coarse_ = static_cast<std::int16_t>((fixed + 32768) >> 16);
  fine_ = static_cast<std::int16_t>(fixed - coarse_ * 65536);
  fits_integers_ = true;
}

void Blend::apply(const std::uint8_t* bases, std::size_t count, std::uint8_t* levels) const {
  if (fits_integers_) {
    HWY_DYNAMIC_DISPATCH(blend_integers)(bases, count, coarse_, fine_, levels);
  } else {
    HWY_DYNAMIC_DISPATCH(blend_floats)(bases, count, factor_, levels);
  }
}

}  // namespace feedline::pipeline
#endif
