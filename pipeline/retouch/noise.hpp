#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "actors/protocol/random.hpp"
#include "actors/protocol/tensor.hpp"

namespace feedline::pipeline {

// Standard normal noise, as draws from a table of evenly spaced quantiles. That is several times
// faster than a formula, and needs no conversion to the output's type.
class Noise {
 public:
  static constexpr std::size_t kQuantiles = 8192;
  using Table = std::array<std::uint32_t, kQuantiles>;

  // The bits of each quantile. For uint8 it is cut to a whole number and wraps, as in torch.
  static const Table& table(protocol::DType dtype);

  explicit Noise(std::uint64_t seed) : random_(seed) {}

  // Writes `count` elements, `step` apart.
  template <class Element>
  void write(const Table& table, std::size_t count, std::size_t step, Element* out) {
    constexpr std::size_t kPerDraw = 4;
    const auto write_some = [&](std::size_t first, std::size_t some) {
      std::uint64_t bits = random_.bits();
      for (std::size_t i = 0; i < some; ++i, bits >>= 64 / kPerDraw) {
        out[(first + i) * step] = static_cast<Element>(table[bits % kQuantiles]);
      }
    };
    std::size_t done = 0;
    for (; done + kPerDraw <= count; done += kPerDraw) write_some(done, kPerDraw);
    write_some(done, count - done);
  }

 private:
  protocol::Random random_;
};

}  // namespace feedline::pipeline
