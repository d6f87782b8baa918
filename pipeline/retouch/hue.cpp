#include "pipeline/retouch/hue.hpp"

#include <algorithm>

#include "pipeline/pillow/colour.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises its loops.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/retouch/hue.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::HWY_NAMESPACE {

// Pixels go through the stages a run at a time, so that each stage has the narrowest lanes that its
// numbers allow. A pixel's channels are ranked as `most`, `middle` and `least`.
constexpr std::size_t kRun = Planes::kPaddedTo;

struct HueRun {
  std::uint8_t most[kRun];
  std::uint8_t middle[kRun];
  std::uint8_t least[kRun];
  // The hue is found from the nearest of yellow, cyan and magenta, in sixths of a turn from red.
  std::int8_t secondary[kRun];
  std::int8_t direction[kRun];
  std::uint8_t hue[kRun];
  std::uint8_t saturation[kRun];
  std::uint8_t sector[kRun];
  std::uint8_t share[kRun];  // How far the middle channel is from most to least, in 255ths.
};

HWY_INLINE void rank(const std::uint8_t* HWY_RESTRICT reds, std::size_t stride, HueRun& run) {
  for (std::size_t i = 0; i < kRun; ++i) {
    const std::uint8_t red = reds[i];
    const std::uint8_t green = reds[stride + i];
    const std::uint8_t blue = reds[2 * stride + i];
    const std::uint8_t most = HWY_MAX(red, HWY_MAX(green, blue));
    const std::uint8_t before = most == red ? blue : most == green ? red : green;
    const std::uint8_t after = most == red ? green : most == green ? blue : red;
    const std::uint8_t primary = most == red ? 0 : most == green ? 2 : 4;
    const std::int8_t direction = after >= before ? 1 : -1;
    run.most[i] = most;
    run.middle[i] = HWY_MAX(before, after);
    run.least[i] = HWY_MIN(before, after);
    run.secondary[i] = static_cast<std::int8_t>(primary + direction);
    run.direction[i] = direction;
  }
}

// Pillow works partly in doubles, but these floats give the same hue for every colour but the
// greys, whose hue does not matter.
HWY_INLINE void find_hsv(std::uint8_t steps, HueRun& run) {
  for (std::size_t i = 0; i < kRun; ++i) {
    const std::uint8_t range = run.most[i] - run.least[i];
    const std::uint8_t gap = run.most[i] - run.middle[i];
    const float part = static_cast<float>(static_cast<std::int16_t>(gap * run.direction[i])) /
                       static_cast<float>(std::max<std::uint8_t>(range, 1));
    const auto secondary = static_cast<float>(run.secondary[i]);
    const float turns = (secondary - part) / 6 + (secondary < 0 ? 1.0F : 0.0F);
    run.hue[i] = static_cast<int>(turns * 255) + steps;
  }
  for (std::size_t i = 0; i < kRun; ++i) {
    const std::uint8_t range = run.most[i] - run.least[i];
    run.saturation[i] =
        static_cast<int>(static_cast<float>(range) * 255 /
                         static_cast<float>(std::max<std::uint8_t>(run.most[i], 1)));
  }
}

// Gives false if a level is so near a half that Pillow's own rounding errors decide it, as about
// one in 10,000 is.
HWY_INLINE bool find_ranked_levels(HueRun& run) {
  for (std::size_t i = 0; i < kRun; ++i) {
    const auto sixths = static_cast<std::uint16_t>(run.hue[i] * 6);
    const std::uint16_t sector = sixths / 255;
    const auto part = static_cast<std::uint8_t>(sixths + sector);
    const auto depth = static_cast<std::uint16_t>(run.most[i] * run.saturation[i] + 127);
    run.sector[i] = sector == 6 ? 0 : sector;
    run.share[i] = (run.sector[i] & 1) != 0 ? part : 255 - part;
    run.least[i] = run.most[i] - depth / 255;
  }
  constexpr int kDoubt = 3;  // In 65025ths of a level.
  std::uint8_t doubts = 0;
  for (std::size_t i = 0; i < kRun; ++i) {
    // The drop is depth * share / 65025, rounded. An estimate in 128ths settles it unless it is
    // near a half, and then the remainder is small enough to find in 16 bits.
    const auto depth = static_cast<std::uint16_t>(run.most[i] * run.saturation[i]);
    const std::uint16_t share = run.share[i];
    const auto scaled = static_cast<std::uint16_t>(share * 129);  // 2^23 / 65025 is 129.006.
    const auto estimate = static_cast<std::uint16_t>(std::uint32_t{depth} * scaled >> 16U);
    const std::uint16_t whole = estimate >> 7U;
    const auto past_half =
        static_cast<std::int16_t>(std::uint32_t{depth} * share - whole * 65025U - 32513);
    const auto nudged = static_cast<std::uint16_t>(estimate + (past_half >= 0 ? 96 : 32));
    run.middle[i] = run.most[i] - (nudged >> 7U);
    doubts |= static_cast<std::uint16_t>(past_half + kDoubt) < 2 * kDoubt ? 1 : 0;
  }
  return doubts == 0;
}

HWY_INLINE void arrange(const HueRun& run, std::uint8_t* reds, std::size_t stride) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<std::uint8_t, 32> d;
  for (std::size_t i = 0; i < kRun; i += hn::Lanes(d)) {
    const auto sector = hn::LoadU(d, run.sector + i);
    const auto most = hn::LoadU(d, run.most + i);
    const auto middle = hn::LoadU(d, run.middle + i);
    const auto least = hn::LoadU(d, run.least + i);
    const auto is_in = [&](std::uint8_t one, std::uint8_t other) HWY_ATTR {
      return hn::Or(hn::Eq(sector, hn::Set(d, one)), hn::Eq(sector, hn::Set(d, other)));
    };
    const auto write = [&](std::size_t channel, auto is_middle, auto is_least) HWY_ATTR {
      const auto level = hn::IfThenElse(is_middle, middle, hn::IfThenElse(is_least, least, most));
      hn::StoreU(level, d, reds + channel * stride + i);
    };
    write(0, is_in(1, 4), is_in(2, 3));
    write(1, is_in(0, 3), is_in(4, 5));
    write(2, is_in(2, 5), is_in(0, 1));
  }
}

HWY_NOINLINE void write_as_pillow(const HueRun& run, std::uint8_t* reds, std::size_t stride) {
  std::uint8_t pixels[kRun][pillow::kPixelBytes] = {};
  for (std::size_t i = 0; i < kRun; ++i) {
    pixels[i][0] = run.hue[i];
    pixels[i][1] = run.saturation[i];
    pixels[i][2] = run.most[i];
  }
  pillow::hsv_to_rgb({reinterpret_cast<std::uint8_t*>(pixels), {kRun, 1}});
  for (std::size_t c = 0; c < kChannels; ++c) {
    for (std::size_t i = 0; i < kRun; ++i) reds[c * stride + i] = pixels[i][c];
  }
}

void turn_hue(Planes image, std::uint8_t steps) {
  const std::size_t stride = image.stride();
  HueRun run;
  for (std::uint8_t* reds = image.levels; reds < image.levels + stride; reds += kRun) {
    rank(reds, stride, run);
    find_hsv(steps, run);
    if (find_ranked_levels(run)) {
      arrange(run, reds, stride);
    } else {
      write_as_pillow(run, reds, stride);
    }
  }
}

}  // namespace feedline::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline {

HWY_EXPORT(turn_hue);

void shift_hue(Planes image, std::uint8_t steps) { HWY_DYNAMIC_DISPATCH(turn_hue)(image, steps); }

}  // namespace feedline::pipeline
#endif
