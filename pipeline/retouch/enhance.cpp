#include "pipeline/retouch/enhance.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "pipeline/retouch/blend.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises its loops.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/retouch/enhance.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::HWY_NAMESPACE {

void write_greys(const std::uint8_t* HWY_RESTRICT reds, std::size_t stride, std::size_t count,
                 std::uint8_t* HWY_RESTRICT greys) {
  for (std::size_t i = 0; i < count; ++i) {
    // Pillow's weights are 19595, 38470 and 7471 in 65536. Split into bytes, they fit 16-bit lanes.
    const std::uint16_t red = reds[i];
    const std::uint16_t green = reds[stride + i];
    const std::uint16_t blue = reds[2 * stride + i];
    const auto low = static_cast<std::uint16_t>(red * 139 + green * 70 + blue * 47);
    const auto high =
        static_cast<std::uint16_t>(red * 76 + green * 150 + blue * 29 + 128 + (low >> 8));
    greys[i] = high >> 8;
  }
}

std::uint64_t sum_levels(const std::uint8_t* levels, std::size_t count) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<std::uint8_t> d;
  const hn::ScalableTag<std::uint64_t> wide;
  auto sums = hn::Zero(wide);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    sums = hn::Add(sums, hn::SumsOf8(hn::LoadU(d, levels + i)));
  }
  return std::accumulate(levels + i, levels + count, hn::GetLane(hn::SumOfLanes(wide, sums)));
}

// Pillow's SMOOTH filter, which leaves the border as it is.
void smooth(const std::uint8_t* HWY_RESTRICT plane, Size size, std::uint8_t* HWY_RESTRICT out) {
  const std::ptrdiff_t width = size.width;
  const std::ptrdiff_t pixels = size.pixels();
  for (std::ptrdiff_t i = width + 1; i < pixels - width - 1; ++i) {
    const auto three = [&](std::ptrdiff_t at)
                           HWY_ATTR { return plane[at - 1] + plane[at] + plane[at + 1]; };
    const auto sum = static_cast<std::uint16_t>(three(i - width) + three(i) + three(i + width) +
                                                4 * plane[i] + 6);
    out[i] = sum / 13;
  }
  std::memcpy(out, plane, width);
  std::memcpy(out + pixels - width, plane + pixels - width, width);
  for (std::ptrdiff_t row = width; row < pixels; row += width) {
    out[row] = plane[row];
    out[row + width - 1] = plane[row + width - 1];
  }
}

}  // namespace feedline::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline {

HWY_EXPORT(write_greys);
HWY_EXPORT(sum_levels);
HWY_EXPORT(smooth);

namespace {

// So many pixels are taken at a time, so that their greys stay in the processor's cache.
constexpr std::size_t kRunPixels = 4096;
using Run = std::array<std::uint8_t, kRunPixels>;

// Calls use(first, count, greys) for each run of the padded planes.
template <class Use>
void for_each_grey_run(Planes image, Use use) {
  Run greys;
  for (std::size_t first = 0; first < image.stride(); first += kRunPixels) {
    const std::size_t count = std::min(kRunPixels, image.stride() - first);
    HWY_DYNAMIC_DISPATCH(write_greys)(image.levels + first, image.stride(), count, greys.data());
    use(first, count, greys.data());
  }
}

std::uint8_t mean_grey(Planes image) {
  std::uint64_t sum = 0;
  for_each_grey_run(image, [&](std::size_t first, std::size_t count, const std::uint8_t* greys) {
    sum += HWY_DYNAMIC_DISPATCH(sum_levels)(greys, std::min(count, image.pixels() - first));
  });
  return (2 * sum + image.pixels()) / (2 * image.pixels());
}

void blend_with_level(Planes image, std::uint8_t level, const Blend& blend) {
  Run flat;
  flat.fill(level);
  for (std::size_t first = 0; first < image.bytes(); first += kRunPixels) {
    blend.apply(flat.data(), std::min(kRunPixels, image.bytes() - first), image.levels + first);
  }
}

void blend_with_greys(Planes image, const Blend& blend) {
  for_each_grey_run(image, [&](std::size_t first, std::size_t count, const std::uint8_t* greys) {
    for (int c = 0; c < kChannels; ++c) blend.apply(greys, count, image.plane(c) + first);
  });
}

void blend_with_smoothed(Planes image, const Blend& blend, Scratch& scratch) {
  std::uint8_t* const smoothed = scratch.reserve(image.stride());
  for (int c = 0; c < kChannels; ++c) {
    HWY_DYNAMIC_DISPATCH(smooth)(image.plane(c), image.size, smoothed);
    blend.apply(smoothed, image.stride(), image.plane(c));
  }
}

}  // namespace

void enhance(Planes image, const Enhance& change, Scratch& scratch) {
  const Blend blend(change.factor);
  switch (change.quality) {
    case Enhance::Quality::kBrightness:
      return blend_with_level(image, 0, blend);
    case Enhance::Quality::kContrast:
      return blend_with_level(image, mean_grey(image), blend);
    case Enhance::Quality::kSaturation:
      return blend_with_greys(image, blend);
    case Enhance::Quality::kSharpness:
      return blend_with_smoothed(image, blend, scratch);
  }
}

void make_grey(Planes image) {
  for_each_grey_run(image, [&](std::size_t first, std::size_t count, const std::uint8_t* greys) {
    for (int c = 0; c < kChannels; ++c) std::memcpy(image.plane(c) + first, greys, count);
  });
}

}  // namespace feedline::pipeline
#endif
