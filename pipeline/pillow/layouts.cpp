#include "pipeline/pillow/layouts.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/pillow/layouts.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::pillow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void drop_fourth(const std::uint8_t* HWY_RESTRICT wide, std::size_t pixels,
                 std::uint8_t* HWY_RESTRICT rgb) {
  for (std::size_t i = 0; i < pixels; ++i) {
    for (std::size_t c = 0; c < kChannels; ++c) rgb[i * kChannels + c] = wide[i * kPixelBytes + c];
  }
}

void add_fourth(const std::uint8_t* HWY_RESTRICT rgb, std::size_t pixels, std::uint8_t fourth,
                std::uint8_t* HWY_RESTRICT wide) {
  const hn::ScalableTag<std::uint8_t> d;
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= pixels; i += hn::Lanes(d)) {
    auto red = hn::Zero(d);
    auto green = red;
    auto blue = red;
    hn::LoadInterleaved3(d, rgb + i * kChannels, red, green, blue);
    hn::StoreInterleaved4(red, green, blue, hn::Set(d, fourth), d, wide + i * kPixelBytes);
  }
  for (; i < pixels; ++i) {
    for (std::size_t c = 0; c < kChannels; ++c) wide[i * kPixelBytes + c] = rgb[i * kChannels + c];
    wide[i * kPixelBytes + kChannels] = fourth;
  }
}

void split(const std::uint8_t* rgb, std::size_t width, std::uint8_t* out, std::size_t plane) {
  const hn::ScalableTag<std::uint8_t> d;
  std::size_t x = 0;
  for (; x + hn::Lanes(d) <= width; x += hn::Lanes(d)) {
    auto red = hn::Zero(d);
    auto green = red;
    auto blue = red;
    hn::LoadInterleaved3(d, rgb + x * kChannels, red, green, blue);
    hn::StoreU(red, d, out + x);
    hn::StoreU(green, d, out + plane + x);
    hn::StoreU(blue, d, out + 2 * plane + x);
  }
  for (; x < width; ++x) {
    for (std::size_t c = 0; c < kChannels; ++c) out[c * plane + x] = rgb[x * kChannels + c];
  }
}

void merge(const std::uint8_t* planes, std::size_t plane, std::size_t width, std::uint8_t* rgb) {
  const hn::ScalableTag<std::uint8_t> d;
  std::size_t x = 0;
  for (; x + hn::Lanes(d) <= width; x += hn::Lanes(d)) {
    hn::StoreInterleaved3(hn::LoadU(d, planes + x), hn::LoadU(d, planes + plane + x),
                          hn::LoadU(d, planes + 2 * plane + x), d, rgb + x * kChannels);
  }
  for (; x < width; ++x) {
    for (std::size_t c = 0; c < kChannels; ++c) rgb[x * kChannels + c] = planes[c * plane + x];
  }
}

}  // namespace feedline::pipeline::pillow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline::pillow {

HWY_EXPORT(drop_fourth);
HWY_EXPORT(add_fourth);
HWY_EXPORT(split);
HWY_EXPORT(merge);

void pack(Canvas image, std::uint8_t* rgb) {
  HWY_DYNAMIC_DISPATCH(drop_fourth)(image.bytes, image.pixels(), rgb);
}

void unpack(const std::uint8_t* rgb, std::uint8_t fourth, Canvas image) {
  HWY_DYNAMIC_DISPATCH(add_fourth)(rgb, image.pixels(), fourth, image.bytes);
}

void split_channels(const std::uint8_t* rgb, std::size_t width, std::uint8_t* out,
                    std::size_t plane) {
  HWY_DYNAMIC_DISPATCH(split)(rgb, width, out, plane);
}

void merge_channels(const std::uint8_t* planes, std::size_t plane, std::size_t width,
                    std::uint8_t* rgb) {
  HWY_DYNAMIC_DISPATCH(merge)(planes, plane, width, rgb);
}

}  // namespace feedline::pipeline::pillow
#endif
