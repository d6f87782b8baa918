#include "pipeline/retouch/blur.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "pipeline/plan/plan.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/retouch/blur.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Levels in 64ths, and weights in 32768ths. Each product is rounded, so the errors of a short
// kernel add up to a fraction of a level, and those of a long one would not.
struct FixedPoint {
  using Number = std::int16_t;
  using Tag = hn::CappedTag<Number, 16>;
  using Vector = hn::Vec<Tag>;
  using Levels = hn::Rebind<std::uint8_t, Tag>;

  static constexpr std::size_t kMostWeights = 17;

  // The middle one takes up what rounding does to their sum.
  static std::vector<Number> weights(const std::vector<double>& exact) {
    std::vector<Number> rounded(exact.size());
    int middle = 32768;
    for (std::size_t i = 1; i < exact.size(); ++i) {
      rounded[i] = static_cast<Number>(std::lround(exact[i] * 32768));
      middle -= 2 * rounded[i];
    }
    rounded[0] = static_cast<Number>(std::min(middle, 32767));
    return rounded;
  }
  static HWY_INLINE Vector widen(const std::uint8_t* levels) {
    return hn::ShiftLeft<6>(hn::PromoteTo(Tag(), hn::LoadU(Levels(), levels)));
  }
  static HWY_INLINE Vector times(Vector a, Vector b) { return hn::MulFixedPoint15(a, b); }
  static HWY_INLINE void narrow(Vector sums, std::uint8_t* levels) {
    // Halves go to the even side, or images would grow brighter.
    const Vector odd = hn::And(hn::ShiftRight<6>(sums), hn::Set(Tag(), 1));
    const Vector rounded = hn::ShiftRight<6>(hn::Add(hn::Add(sums, odd), hn::Set(Tag(), 31)));
    hn::StoreU(hn::DemoteTo(Levels(), rounded), Levels(), levels);
  }
};

struct FloatingPoint {
  using Number = float;
  using Tag = hn::CappedTag<Number, 8>;
  using Vector = hn::Vec<Tag>;
  using Levels = hn::Rebind<std::uint8_t, Tag>;
  using Words = hn::RebindToSigned<Tag>;

  static std::vector<Number> weights(const std::vector<double>& exact) {
    return {exact.begin(), exact.end()};
  }
  static HWY_INLINE Vector widen(const std::uint8_t* levels) {
    return hn::ConvertTo(Tag(), hn::PromoteTo(Words(), hn::LoadU(Levels(), levels)));
  }
  static HWY_INLINE Vector times(Vector a, Vector b) { return hn::Mul(a, b); }
  static HWY_INLINE void narrow(Vector sums, std::uint8_t* levels) {
    const auto rounded = hn::ConvertTo(Words(), hn::Add(sums, hn::Set(Tag(), 0.5F)));
    hn::StoreU(hn::DemoteTo(Levels(), rounded), Levels(), levels);
  }
};

// Rows are worked on in blocks of up to four vectors, which share each weight's load.
constexpr std::size_t kBlock = 64;

// Calls store(x, sums) along a row. at(distance) is the row that lies so far from the middle one.
template <class Math, class At, class Store>
HWY_INLINE void convolve(const std::vector<typename Math::Number>& weights, std::size_t width,
                         At at, Store store) {
  const typename Math::Tag d;
  const std::size_t lanes = hn::Lanes(d);
  const auto* const weight_at = weights.data();
  const std::ptrdiff_t radius = std::ssize(weights) - 1;
  const auto block = [&](std::size_t x, auto vectors) HWY_ATTR {
    typename Math::Vector sums[vectors()];
    for (std::size_t i = 0; i < vectors(); ++i) {
      sums[i] = Math::times(hn::Set(d, weight_at[0]), hn::LoadU(d, at(0) + x + i * lanes));
    }
    for (std::ptrdiff_t distance = 1; distance <= radius; ++distance) {
      const auto weight = hn::Set(d, weight_at[distance]);
      for (std::size_t i = 0; i < vectors(); ++i) {
        const auto pair = hn::Add(hn::LoadU(d, at(-distance) + x + i * lanes),
                                  hn::LoadU(d, at(distance) + x + i * lanes));
        sums[i] = hn::Add(sums[i], Math::times(weight, pair));
      }
    }
    for (std::size_t i = 0; i < vectors(); ++i) store(x + i * lanes, sums[i]);
  };
  std::size_t x = 0;
  for (; x + 2 * lanes < width; x += 4 * lanes) block(x, std::integral_constant<std::size_t, 4>());
  if (x < width) block(x, std::integral_constant<std::size_t, 2>());
}

// Each row is blurred along x into a ring, from which the rows around one are summed along y.
template <class Math>
void blur_with(Planes image, const std::vector<double>& exact_x, const std::vector<double>& exact_y,
               Scratch& scratch) {
  using Number = typename Math::Number;
  using Vector = typename Math::Vector;
  const typename Math::Tag d;
  const std::vector<Number> along_x = Math::weights(exact_x);
  const std::vector<Number> along_y = Math::weights(exact_y);

  const int width = image.size.width;
  const int height = image.size.height;
  const int radius_x = static_cast<int>(along_x.size()) - 1;
  const int radius_y = static_cast<int>(along_y.size()) - 1;
  const int ring_rows = std::min(2 * radius_y + 1, height);
  const std::size_t stride = hwy::RoundUpTo(width, kBlock);
  const std::size_t margin = hwy::RoundUpTo(radius_x, kBlock);
  const std::size_t numbers = (ring_rows + 1) * stride + 2 * margin;
  std::uint8_t* const memory = scratch.reserve(numbers * sizeof(Number) + stride);
  // Moved on to the start of a cache line, which the slack allows for.
  auto* const ring =
      reinterpret_cast<Number*>(memory + -reinterpret_cast<std::uintptr_t>(memory) % 64);
  Number* const wide = ring + ring_rows * stride + margin;
  auto* const finished = reinterpret_cast<std::uint8_t*>(ring + numbers);
  std::fill_n(wide, stride + margin,
              0);  // Whole blocks are summed, and stale bytes could overflow.

  std::vector<int> reflected(radius_x);
  for (int i = 0; i < radius_x; ++i) reflected[i] = fold(-1 - i, width, Border::kReflect);
  std::vector<Number*> rows;  // Of the image with its reflections above and below.
  for (int y = -radius_y; y < height + radius_y; ++y) {
    rows.push_back(ring + fold(y, height, Border::kReflect) % ring_rows * stride);
  }

  const auto blur_along_x = [&](const std::uint8_t* row, Number* out) HWY_ATTR {
    for (int x = 0; x < width; x += static_cast<int>(hn::Lanes(d))) {
      hn::StoreU(Math::widen(row + x), d, wide + x);
    }
    for (int i = 0; i < radius_x; ++i) {
      wide[-1 - i] = wide[reflected[i]];
      wide[width + i] = wide[width - 1 - reflected[i]];
    }
    convolve<Math>(
        along_x, width, [wide](std::ptrdiff_t distance) { return wide + distance; },
        [&](std::size_t x, Vector sums) HWY_ATTR { hn::StoreU(sums, d, out + x); });
  };
  for (int channel = 0; channel < kChannels; ++channel) {
    for (int y = 0, next = 0; y < height; ++y) {
      for (; next <= std::min(y + radius_y, height - 1); ++next) {
        blur_along_x(image.row(channel, next), rows[radius_y + next]);
      }
      Number* const* const around = &rows[radius_y + y];
      convolve<Math>(
          along_y, width, [around](std::ptrdiff_t distance) { return around[distance]; },
          [finished](std::size_t x, Vector sums) HWY_ATTR { Math::narrow(sums, finished + x); });
      std::memcpy(image.row(channel, y), finished, width);
    }
  }
}

void blur_planes(Planes image, const std::vector<double>& along_x,
                 const std::vector<double>& along_y, Scratch& scratch) {
  const bool is_short = std::max(along_x.size(), along_y.size()) <= FixedPoint::kMostWeights;
  (is_short ? blur_with<FixedPoint> : blur_with<FloatingPoint>)(image, along_x, along_y, scratch);
}

}  // namespace feedline::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline {
namespace {

// From the middle outwards. The tails are left off where they could not move a level by a
// twentieth.
std::vector<double> gaussian(int side, double sigma) {
  constexpr double kNegligible = 0.05 / 255;
  std::vector<double> weights;
  double total = -1;
  for (int distance = 0; distance <= side / 2; ++distance) {
    weights.push_back(std::exp(-0.5 * (distance / sigma) * (distance / sigma)));
    total += 2 * weights.back();
  }
  double dropped = 0;
  while (dropped + 2 * weights.back() < kNegligible * total) {
    dropped += 2 * weights.back();
    weights.pop_back();
  }
  for (double& weight : weights) weight /= total - dropped;
  return weights;
}

}  // namespace

HWY_EXPORT(blur_planes);

void blur(Planes image, const Blur& blur, Scratch& scratch) {
  const std::vector<double> along_x = gaussian(blur.kernel.width, blur.sigma);
  const std::vector<double> along_y = gaussian(blur.kernel.height, blur.sigma);
  if (along_x.size() == 1 && along_y.size() == 1) return;
  HWY_DYNAMIC_DISPATCH(blur_planes)(image, along_x, along_y, scratch);
}

}  // namespace feedline::pipeline
#endif
