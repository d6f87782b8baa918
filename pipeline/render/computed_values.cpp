#include "pipeline/render/computed_values.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/render/computed_values.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kPixels = 8;
using Floats = hn::FixedTag<float, kPixels>;
using Words = hn::RebindToSigned<Floats>;
using Octets = hn::Repartition<std::uint8_t, Floats>;

// The formula for the channel that each lane has: `first`, and then on in steps of `step`.
class Lanes {
 public:
  HWY_INLINE Lanes(const ValueFormula& formula, int first, int step) {
    const auto spread = [&](const std::array<float, kChannels>& channels) HWY_ATTR {
      if (step == 0) return hn::Set(Floats(), channels[first]);
      std::array<float, kPixels> lanes{};
      for (int i = 0; i < kPixels; ++i) lanes[i] = channels[(first + i) % kChannels];
      return hn::LoadU(Floats(), lanes.data());
    };
    mean_ = spread(formula.mean);
    high_ = spread(formula.high);
    low_ = spread(formula.low);
  }

  HWY_INLINE void write(hn::Vec<Words> levels, float* out) const {
    const auto level = hn::ConvertTo(Floats(), levels);
    const auto share = hn::MulAdd(level, hn::Set(Floats(), ValueFormula::kLevelHigh),
                                  hn::Mul(level, hn::Set(Floats(), ValueFormula::kLevelLow)));
    const auto centred = hn::Sub(share, mean_);
    hn::StoreU(hn::MulAdd(centred, high_, hn::Mul(centred, low_)), Floats(), out);
  }

 private:
  hn::Vec<Floats> mean_;
  hn::Vec<Floats> high_;
  hn::Vec<Floats> low_;
};

int compute(const ValueFormula& formula, const std::uint8_t* rgb, int width, float* out,
            std::size_t plane) {
  const std::size_t count = width - width % kPixels;
  const hn::Half<Octets> half;
  for (int c = 0; c < kChannels; ++c) {
    if (plane == 0) {
      const Lanes lanes(formula, c * kPixels % kChannels, 1);
      for (std::size_t at = c * std::size_t{kPixels}; at < count * kChannels;
           at += std::size_t{kPixels} * kChannels) {
        lanes.write(hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<std::uint8_t, Words>(), rgb + at)),
                    out + at);
      }
      continue;
    }
    const Lanes lanes(formula, c, 0);
    // Each half widens every third byte. A byte of 0x80 gives zero.
    alignas(16) constexpr std::uint32_t kWiden[] = {0x80808000, 0x80808003, 0x80808006, 0x80808009};
    const auto widen = hn::BitCast(Octets(), hn::LoadDup128(hn::RebindToUnsigned<Words>(), kWiden));
    for (std::size_t x = 0; x < count; x += kPixels) {
      const std::uint8_t* const at = rgb + x * kChannels + c;
      const auto bytes = hn::Combine(Octets(), hn::LoadU(half, at + 12), hn::LoadU(half, at));
      lanes.write(hn::BitCast(Words(), hn::TableLookupBytesOr0(bytes, widen)), out + c * plane + x);
    }
  }
  return static_cast<int>(count);
}

#else

int compute(const ValueFormula& /*formula*/, const std::uint8_t* /*rgb*/, int /*width*/,
            float* /*out*/, std::size_t /*plane*/) {
  return 0;
}

#endif

}  // namespace feedline::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline {

HWY_EXPORT(compute);

int compute_values(const ValueFormula& formula, const std::uint8_t* rgb, int width, float* out,
                   std::size_t plane) {
  return HWY_DYNAMIC_DISPATCH(compute)(formula, rgb, width, out, plane);
}

}  // namespace feedline::pipeline
#endif
