#pragma once

#include <cstddef>
#include <cstdint>

#include "pipeline/plan/geometry.hpp"

namespace feedline::pipeline {

// An image in Scratch memory: its reds, its greens and its blues, with no gap between the rows.
struct Planes {
  // Each plane is padded to a multiple of this, so a loop over one needs no case for its end.
  static constexpr std::size_t kPaddedTo = 64;

  std::size_t pixels() const { return size.pixels(); }
  std::size_t stride() const { return (pixels() + kPaddedTo - 1) / kPaddedTo * kPaddedTo; }
  std::size_t bytes() const { return kChannels * stride(); }
  std::uint8_t* plane(int channel) const { return levels + channel * stride(); }
  std::uint8_t* row(int channel, int y) const {
    return plane(channel) + static_cast<std::size_t>(y) * size.width;
  }

  std::uint8_t* levels = nullptr;
  Size size;
};

}  // namespace feedline::pipeline
