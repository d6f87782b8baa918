#include "pipeline/pillow/tensors.hpp"

#include <algorithm>

#include "pipeline/pillow/layouts.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/pillow/tensors.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::pillow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void scale(const std::uint8_t* levels, std::size_t count, float* out) {
  // With these two parts of 1/255, each of the 256 levels is rounded as by a division.
  const auto scale_at = [&](auto floats, std::size_t at) HWY_ATTR {
    const hn::Rebind<std::int32_t, decltype(floats)> words;
    const hn::Rebind<std::uint8_t, decltype(floats)> narrow;
    const auto level = hn::ConvertTo(floats, hn::PromoteTo(words, hn::LoadU(narrow, levels + at)));
    const auto high = hn::Mul(level, hn::Set(floats, 0x1.01p-8F));
    const auto low = hn::Mul(level, hn::Set(floats, 0x1.010102p-24F));
    hn::StoreU(hn::Add(high, low), floats, out + at);
  };
  const hn::ScalableTag<float> floats;
  std::size_t at = 0;
  for (; at + hn::Lanes(floats) <= count; at += hn::Lanes(floats)) scale_at(floats, at);
  for (; at < count; ++at) scale_at(hn::CappedTag<float, 1>(), at);
}

// It writes past the cache. A batch of such images outgrows that, and is next read to be stacked.
void standardize_plane(const float* image, std::size_t count, float mean, float deviation,
                       float* out) {
  const hn::ScalableTag<float> floats;
  const std::size_t lanes = hn::Lanes(floats);
  std::size_t at = 0;
  const std::size_t unaligned = -reinterpret_cast<std::uintptr_t>(out) / sizeof(float) % lanes;
  for (; at < std::min(unaligned, count); ++at) out[at] = (image[at] - mean) / deviation;
  for (; at + lanes <= count; at += lanes) {
    const auto centred = hn::Sub(hn::LoadU(floats, image + at), hn::Set(floats, mean));
    hn::Stream(hn::Div(centred, hn::Set(floats, deviation)), floats, out + at);
  }
  for (; at < count; ++at) out[at] = (image[at] - mean) / deviation;
  hwy::FlushStream();
}

void standardize(const float* HWY_RESTRICT image, std::size_t pixels, bool is_planar,
                 Normalization by, float* HWY_RESTRICT out) {
  if (is_planar) {
    for (std::size_t c = 0; c < kChannels; ++c) {
      standardize_plane(image + c * pixels, pixels, by.mean[c], by.deviation[c], out + c * pixels);
    }
    return;
  }
  for (std::size_t i = 0; i < pixels; ++i) {
    for (std::size_t c = 0; c < kChannels; ++c) {
      out[i * kChannels + c] = (image[i * kChannels + c] - by.mean[c]) / by.deviation[c];
    }
  }
}

using Floats = hn::CappedTag<float, 8>;
using Vector = hn::Vec<Floats>;
constexpr int kVectors = 4;

// Two rows of kVectors at once, which share their loads. Each sum takes its terms row by row.
HWY_INLINE void convolve_tile(const float* plane, std::ptrdiff_t stride, const float* weights,
                              Size taps, float* out, std::ptrdiff_t out_stride) {
  const Floats floats;
  const std::size_t lanes = hn::Lanes(floats);
  Vector sums[2][kVectors];
  for (int i = 0; i < kVectors; ++i) sums[0][i] = sums[1][i] = hn::Zero(floats);
  const auto add_row = [&](std::ptrdiff_t y, bool to_upper, bool to_lower) HWY_ATTR {
    for (std::ptrdiff_t x = 0; x < taps.width; ++x) {
      const Vector upper = hn::Set(floats, to_upper ? weights[y * taps.width + x] : 0);
      const Vector lower = hn::Set(floats, to_lower ? weights[(y - 1) * taps.width + x] : 0);
      for (int i = 0; i < kVectors; ++i) {
        const Vector values = hn::LoadU(floats, plane + y * stride + x + i * lanes);
        if (to_upper) sums[0][i] = hn::MulAdd(values, upper, sums[0][i]);
        if (to_lower) sums[1][i] = hn::MulAdd(values, lower, sums[1][i]);
      }
    }
  };
  add_row(0, true, false);
  for (int y = 1; y < taps.height; ++y) add_row(y, true, true);
  add_row(taps.height, false, true);
  for (int i = 0; i < kVectors; ++i) {
    hn::StoreU(sums[0][i], floats, out + i * lanes);
    hn::StoreU(sums[1][i], floats, out + out_stride + i * lanes);
  }
}

// The last tile each way overlaps the one before it.
HWY_FLATTEN void convolve_all(const float* plane, const float* weights, Size taps, float* out,
                              Size size) {
  const int tile = kVectors * static_cast<int>(hn::Lanes(Floats()));
  const std::ptrdiff_t stride = size.width + taps.width - 1;
  for (int top = 0; top < size.height; top += 2) {
    const std::ptrdiff_t y = std::min(top, size.height - 2);
    for (int left = 0; left < size.width; left += tile) {
      const int x = std::min(left, size.width - tile);
      convolve_tile(plane + y * stride + x, stride, weights, taps, out + y * size.width + x,
                    size.width);
    }
  }
}

}  // namespace feedline::pipeline::pillow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline::pillow {

HWY_EXPORT(convolve_all);
HWY_EXPORT(scale);
HWY_EXPORT(standardize);

void to_planes(const std::uint8_t* rgb, std::size_t pixels, float* planes) {
  constexpr std::size_t kRun = 1024;
  std::array<std::uint8_t, kChannels * kRun> levels{};
  for (std::size_t at = 0; at < pixels; at += kRun) {
    const std::size_t count = std::min(kRun, pixels - at);
    split_channels(rgb + at * kChannels, count, levels.data(), kRun);
    for (std::size_t c = 0; c < kChannels; ++c) {
      HWY_DYNAMIC_DISPATCH(scale)(&levels[c * kRun], count, planes + c * pixels + at);
    }
  }
}

void normalize(const float* image, std::size_t pixels, bool is_planar, Normalization by,
               float* out) {
  HWY_DYNAMIC_DISPATCH(standardize)(image, pixels, is_planar, by, out);
}

void convolve(const float* plane, const float* weights, Size weights_size, float* out, Size size) {
  HWY_DYNAMIC_DISPATCH(convolve_all)(plane, weights, weights_size, out, size);
}

}  // namespace feedline::pipeline::pillow
#endif
