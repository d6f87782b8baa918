#include "pipeline/pillow/neighbours.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/pillow/neighbours.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::pillow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void filter_row(const std::uint8_t* HWY_RESTRICT row, std::ptrdiff_t stride,
                std::array<float, 9> weights, float offset, std::uint8_t* HWY_RESTRICT out) {
  const auto three = [&](const std::uint8_t* middle, std::size_t first) HWY_ATTR {
    return static_cast<float>(middle[-kPixelBytes]) * weights[first] +
           static_cast<float>(middle[0]) * weights[first + 1] +
           static_cast<float>(middle[kPixelBytes]) * weights[first + 2];
  };
  for (std::ptrdiff_t i = kPixelBytes; i < stride - kPixelBytes; ++i) {
    const float level =
        offset + 0.5F + three(row + i + stride, 0) + three(row + i, 3) + three(row + i - stride, 6);
    out[i] = std::min(std::max(static_cast<int>(level), 0), 255);
  }
  for (std::ptrdiff_t i = kPixelBytes; i < stride - kPixelBytes; i += kPixelBytes) {
    out[i + kChannels] = 0;
  }
}

// A vector holds as many of one pixel's channels as fit.
using Levels = hn::CappedTag<double, kPixelBytes>;
using Vector = hn::Vec<Levels>;

// The value that lies `part` of the way between the middle two of kTaps. A shear or a shift moves
// pixels along one axis only, and then needs one tap along the other.
template <int kTaps, class Tap>
HWY_INLINE Vector along(double part, Tap tap) {
  const Vector before = tap(kTaps / 2 - 1);
  if (part == 0) return before;
  const Vector place = hn::Set(Levels(), part);
  const Vector after = tap(kTaps / 2);
  if constexpr (kTaps == 2) return hn::Add(before, hn::Mul(hn::Sub(after, before), place));
  const Vector first = tap(0);
  const Vector last = tap(kTaps - 1);
  const Vector step = hn::Sub(first, before);
  const Vector linear = hn::Sub(after, first);
  const Vector square = hn::Sub(hn::Add(hn::Add(step, step), after), last);
  const Vector cube = hn::Sub(last, hn::Add(step, after));
  const Vector inner = hn::Add(square, hn::Mul(place, cube));
  return hn::Add(before, hn::Mul(place, hn::Add(linear, hn::Mul(place, inner))));
}

template <int kTaps>
HWY_INLINE void interpolate(Canvas image, double x, double y, std::uint8_t* out) {
  const Levels levels;
  const hn::Rebind<std::int32_t, Levels> words;
  const hn::Rebind<std::uint8_t, Levels> bytes;
  const double left = std::floor(x);
  const double top = std::floor(y);
  const std::uint8_t* rows[kTaps];
  int columns[kTaps];
  for (int i = 0; i < kTaps; ++i) {
    const int step = i + 1 - kTaps / 2;
    rows[i] = image.row(std::clamp(static_cast<int>(top) + step, 0, image.size.height - 1));
    columns[i] = kPixelBytes * std::clamp(static_cast<int>(left) + step, 0, image.size.width - 1);
  }
  std::uint8_t pixel[kPixelBytes];
  for (std::size_t channel = 0; channel < kChannels; channel += hn::Lanes(levels)) {
    const auto at = [&](int row, int column) HWY_ATTR {
      const auto narrow = hn::LoadU(bytes, rows[row] + columns[column] + channel);
      return hn::PromoteTo(levels, hn::PromoteTo(words, narrow));
    };
    const auto in_row = [&](int row) HWY_ATTR {
      return along<kTaps>(x - left, [&](int column) HWY_ATTR { return at(row, column); });
    };
    const auto whole = hn::DemoteTo(words, along<kTaps>(y - top, in_row));
    hn::StoreU(hn::DemoteTo(bytes, whole), bytes, pixel + channel);
  }
  std::memcpy(out, pixel, kChannels);
}

template <int kTaps>
HWY_FLATTEN void warp_with(Canvas image, std::array<double, 6> matrix, bool clears, Canvas out) {
  for (int y = 0; y < out.size.height; ++y) {
    std::uint8_t* pixel = out.row(y);
    for (int x = 0; x < out.size.width; ++x, pixel += kPixelBytes) {
      const double from_x = matrix[0] * (x + 0.5) + matrix[1] * (y + 0.5) + matrix[2];
      const double from_y = matrix[3] * (x + 0.5) + matrix[4] * (y + 0.5) + matrix[5];
      if (from_x >= 0 && from_x < image.size.width && from_y >= 0 && from_y < image.size.height) {
        interpolate<kTaps>(image, from_x - 0.5, from_y - 0.5, pixel);
      } else if (clears) {
        std::memset(pixel, 0, kPixelBytes);
      }
    }
  }
}

void warp_all(Canvas image, std::array<double, 6> matrix, bool is_cubic, bool clears, Canvas out) {
  (is_cubic ? warp_with<4> : warp_with<2>)(image, matrix, clears, out);
}

}  // namespace feedline::pipeline::pillow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline::pillow {

HWY_EXPORT(filter_row);
HWY_EXPORT(warp_all);

void filter_3x3(Canvas image, const std::array<float, 9>& weights, float offset, Canvas out) {
  const auto stride = static_cast<std::ptrdiff_t>(image.stride());
  for (int y = 1; y < image.size.height - 1; ++y) {
    HWY_DYNAMIC_DISPATCH(filter_row)(image.row(y), stride, weights, offset, out.row(y));
  }
}

void warp(Canvas image, const std::array<double, 6>& matrix, bool is_cubic, bool clears,
          Canvas out) {
  HWY_DYNAMIC_DISPATCH(warp_all)(image, matrix, is_cubic, clears, out);
}

}  // namespace feedline::pipeline::pillow
#endif
