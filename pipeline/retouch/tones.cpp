#include "pipeline/retouch/tones.hpp"

#include <algorithm>
#include <array>

// Highway compiles this file once for each instruction set, and the compiler vectorises its loops.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/retouch/tones.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::HWY_NAMESPACE {

void invert_from(std::uint8_t* levels, std::size_t count, std::uint8_t threshold) {
  for (std::size_t i = 0; i < count; ++i) levels[i] ^= levels[i] >= threshold ? 255 : 0;
}

void keep_bits(std::uint8_t* levels, std::size_t count, std::uint8_t mask) {
  for (std::size_t i = 0; i < count; ++i) levels[i] &= mask;
}

void stretch(std::uint8_t* levels, std::size_t count) {
  std::uint8_t least = 255;
  std::uint8_t most = 0;
  for (std::size_t i = 0; i < count; ++i) {
    least = levels[i] < least ? levels[i] : least;
    most = levels[i] > most ? levels[i] : most;
  }
  const int range = most - least;
  if (range == 0 || range == 255) return;
  // With 255 / range rounded up at 16 bits, the error never reaches the next whole quotient.
  const auto whole = static_cast<std::uint16_t>(255 / range);
  const auto fraction = static_cast<std::uint16_t>((255 % range * 65536 + range - 1) / range);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint16_t above = static_cast<std::uint8_t>(levels[i] - least);
    levels[i] = above * whole + static_cast<std::uint16_t>(std::uint32_t{above} * fraction >> 16U);
  }
}

}  // namespace feedline::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline {
namespace {

constexpr std::size_t kLevels = 256;

std::array<std::uint32_t, kLevels> histogram(const std::uint8_t* levels, std::size_t count) {
  // Neighbours are often equal, and with one table each count would wait for the one before.
  constexpr std::size_t kTables = 4;
  std::array<std::array<std::uint32_t, kLevels>, kTables> tables{};
  std::size_t i = 0;
  for (; i + kTables <= count; i += kTables) {
    for (std::size_t table = 0; table < kTables; ++table) ++tables[table][levels[i + table]];
  }
  for (; i < count; ++i) ++tables[0][levels[i]];
  for (std::size_t table = 1; table < kTables; ++table) {
    for (std::size_t level = 0; level < kLevels; ++level) tables[0][level] += tables[table][level];
  }
  return tables[0];
}

void equalize_plane(std::uint8_t* levels, std::size_t count) {
  const auto counts = histogram(levels, count);
  std::size_t top = kLevels - 1;
  while (counts[top] == 0) --top;
  const std::size_t per_level = (count - counts[top]) / (kLevels - 1);
  if (per_level == 0) return;
  std::array<std::uint8_t, kLevels> table{};
  std::size_t below = per_level / 2;
  for (std::size_t level = 0; level <= top; ++level) {
    table[level] = std::min(below / per_level, kLevels - 1);
    below += counts[level];
  }
#pragma GCC unroll 8
  for (std::size_t i = 0; i < count; ++i) levels[i] = table[levels[i]];
}

}  // namespace

HWY_EXPORT(invert_from);
HWY_EXPORT(keep_bits);
HWY_EXPORT(stretch);

void solarize(Planes image, int threshold) {
  if (threshold <= 255) HWY_DYNAMIC_DISPATCH(invert_from)(image.levels, image.bytes(), threshold);
}

void posterize(Planes image, int bits) {
  const auto mask = static_cast<std::uint8_t>(0xff00 >> bits);
  HWY_DYNAMIC_DISPATCH(keep_bits)(image.levels, image.bytes(), mask);
}

void stretch_contrast(Planes image) {
  for (int c = 0; c < kChannels; ++c) HWY_DYNAMIC_DISPATCH(stretch)(image.plane(c), image.pixels());
}

void equalize(Planes image) {
  for (int c = 0; c < kChannels; ++c) equalize_plane(image.plane(c), image.pixels());
}

}  // namespace feedline::pipeline
#endif
