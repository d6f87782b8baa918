#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "actors/protocol/tensor.hpp"
#include "pipeline/plan/geometry.hpp"

namespace feedline::pipeline {

// (level / 255 - mean) / deviation, with each division as a product with the two parts of a
// reciprocal. Vectors do that more quickly than they look values up.
struct ValueFormula {
  static constexpr float kLevelHigh = 1 / 255.0F;
  static constexpr auto kLevelLow = static_cast<float>(1 / 255.0 - kLevelHigh);

  void set(int channel, float own_mean, float deviation);
  float value(int channel, int level) const;

  std::array<float, kChannels> mean{};
  std::array<float, kChannels> high{};
  std::array<float, kChannels> low{};
};

// What each channel's 256 levels become, as the bits of `dtype`. The host and the GPU both give
// these, so they cannot round differently.
struct ValueTable {
  static constexpr int kLevels = 256;

  protocol::DType dtype = protocol::DType::kFloat32;
  std::array<std::uint32_t, std::size_t{kChannels}* kLevels> bits = {};
  std::optional<ValueFormula> formula = {};  // Only if it gives every one of them.
};

// The nearest value of `dtype`, which is one of the floating-point types.
std::uint32_t bits_of(float value, protocol::DType dtype);

}  // namespace feedline::pipeline
