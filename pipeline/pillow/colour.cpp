#include "pipeline/pillow/colour.hpp"

#include <algorithm>
#include <cstring>

// Highway compiles this file once for each instruction set, and the compiler vectorises its loops.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/pillow/colour.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::pillow::HWY_NAMESPACE {

// `change` maps three levels, in the low bytes of a word, to three others.
template <class Change>
HWY_INLINE void change_each(Canvas image, Change change) {
  const std::size_t pixels = image.pixels();
  for (std::size_t i = 0; i < pixels; ++i) {
    std::int32_t word = 0;
    std::memcpy(&word, image.bytes + i * kPixelBytes, sizeof word);
    word = (word & ~0xffffff) | change(word & 255, word >> 8 & 255, word >> 16 & 255);
    std::memcpy(image.bytes + i * kPixelBytes, &word, sizeof word);
  }
}

void to_hsv(Canvas image) {
  change_each(image, [](int red, int green, int blue) HWY_ATTR {
    const int most = std::max(red, std::max(green, blue));
    const int range = most - std::min(red, std::min(green, blue));
    const bool is_red = most == red;
    const bool is_green = most == green;
    const int before = is_red ? blue : is_green ? red : green;
    const int after = is_red ? green : is_green ? blue : red;
    const auto divisor = static_cast<float>(std::max(range, 1));
    const double primary = is_red ? 0 : is_green ? 2 : 4;
    const auto sixths = static_cast<float>(primary + static_cast<float>(most - before) / divisor -
                                           static_cast<float>(most - after) / divisor);
    const double turns = sixths / 6.0 + 1;
    const auto hue = static_cast<float>(turns - static_cast<int>(turns));
    const float saturation = static_cast<float>(range) / static_cast<float>(std::max(most, 1));
    return static_cast<int>(hue * 255.0) | static_cast<int>(saturation * 255.0) << 8 | most << 16;
  });
}

void to_rgb(Canvas image) {
  change_each(image, [](int hue, int saturation, int value) HWY_ATTR {
    const double sixths = hue * 6 / 255.0;
    const int whole = static_cast<int>(sixths);
    const auto part = static_cast<float>(sixths - whole);
    const float depth = static_cast<float>(saturation) / 255;
    const int sector = whole == 6 ? 0 : whole;
    // In each sector one channel is at `value`, one is least, and one falls or rises between them.
    const double falling = depth * part;
    const double rising = depth * (1.0 - part);
    const auto level = [&](double share) HWY_ATTR {
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative, and lround is slow.
      return static_cast<int>(value * share + 0.5);
    };
    const int least = level(1.0 - depth);
    const int fallen = level(1 - falling);
    const int risen = level(1 - rising);
    const int between = (sector & 1) != 0 ? fallen : risen;
    const int most_at = sector == 5 ? 0 : (sector + 1) / 2 * 8;
    const int least_at = sector < 2 ? 16 : (sector / 2 - 1) * 8;
    return value << most_at | least << least_at | between << (24 - most_at - least_at);
  });
}

void mix(std::uint8_t* HWY_RESTRICT image, const std::uint8_t* HWY_RESTRICT other,
         std::size_t bytes, float alpha) {
  namespace hn = hwy::HWY_NAMESPACE;
  const auto mix_at = [&](auto floats, std::size_t at) HWY_ATTR {
    const hn::Rebind<std::int32_t, decltype(floats)> words;
    const hn::Rebind<std::uint8_t, decltype(floats)> narrow;
    const auto from = hn::ConvertTo(floats, hn::PromoteTo(words, hn::LoadU(narrow, image + at)));
    const auto to = hn::ConvertTo(floats, hn::PromoteTo(words, hn::LoadU(narrow, other + at)));
    const auto levels = hn::Add(from, hn::Mul(hn::Set(floats, alpha), hn::Sub(to, from)));
    const auto clipped = hn::Clamp(levels, hn::Zero(floats), hn::Set(floats, 255));
    hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(words, clipped)), narrow, image + at);
  };
  const hn::ScalableTag<float> many;
  std::size_t at = 0;
  for (; at + hn::Lanes(many) <= bytes; at += hn::Lanes(many)) mix_at(many, at);
  for (; at < bytes; ++at) mix_at(hn::CappedTag<float, 1>(), at);
}

}  // namespace feedline::pipeline::pillow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline::pillow {

HWY_EXPORT(to_hsv);
HWY_EXPORT(to_rgb);
HWY_EXPORT(mix);

void rgb_to_hsv(Canvas image) { HWY_DYNAMIC_DISPATCH(to_hsv)(image); }
void hsv_to_rgb(Canvas image) { HWY_DYNAMIC_DISPATCH(to_rgb)(image); }

void blend(Canvas image, Canvas other, float alpha) {
  HWY_DYNAMIC_DISPATCH(mix)(image.bytes, other.bytes, image.pixels() * kPixelBytes, alpha);
}

}  // namespace feedline::pipeline::pillow
#endif
