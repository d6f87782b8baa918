#pragma once

#include <cstdint>

// The arithmetic behind every shuffle and augmentation. Saved loader state means a place in the
// order that these functions give, so their results may never change. The standard library's
// distributions differ between implementations and are not used.
namespace feedline::protocol {

inline constexpr std::uint64_t kGoldenGamma = 0x9e3779b97f4a7c15ULL;

// SplitMix64's finaliser: a bijection in which each input bit affects each output bit.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebULL;
  return value ^ (value >> 31U);
}

// An independent seed for the `branch`-th use of `seed`.
constexpr std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t branch) {
  return scramble(scramble(seed + kGoldenGamma) + branch * kGoldenGamma);
}

class Random {
 public:
  explicit constexpr Random(std::uint64_t seed) : state_(seed) {}

  constexpr std::uint64_t bits() { return scramble(state_ += kGoldenGamma); }

  // In [0, bound). The bias is under bound / 2^64.
  constexpr std::uint64_t below(std::uint64_t bound) { return bits() % bound; }

  // In [low, high).
  constexpr double uniform(double low, double high) {
    return low + (high - low) * (static_cast<double>(bits() >> 11U) * 0x1p-53);
  }

  constexpr bool chance(double probability) { return uniform(0, 1) < probability; }

 private:
  std::uint64_t state_;
};

}  // namespace feedline::protocol
