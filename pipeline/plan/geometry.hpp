#pragma once

#include <array>
#include <cstdint>

namespace feedline::pipeline {

inline constexpr int kChannels = 3;

// Pillow refuses larger images too, as decompression bombs.
inline constexpr std::int64_t kMaxPixels = 178'956'970;
inline constexpr int kMaxSide = 1 << 24;

using Rgb = std::array<std::uint8_t, kChannels>;

struct Size {
  int width = 0;
  int height = 0;

  std::int64_t pixels() const { return std::int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

// The coordinates from `begin` up to but not including `end`.
struct Span {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
};

struct Rect {
  Span x;
  Span y;
};

}  // namespace feedline::pipeline
