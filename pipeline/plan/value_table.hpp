#pragma once

#include <array>
#include <cstdint>

#include "actors/protocol/tensor.hpp"
#include "pipeline/plan/geometry.hpp"

namespace feedline::pipeline {

// What each channel's 256 levels become, as the bits of `dtype`. The host and the GPU both look
// values up here and do no arithmetic, so they cannot round differently.
struct ValueTable {
  static constexpr int kLevels = 256;

  protocol::DType dtype = protocol::DType::kFloat32;
  std::array<std::uint32_t, std::size_t{kChannels}* kLevels> bits = {};
};

// The nearest value of `dtype`, which is one of the floating-point types.
std::uint32_t bits_of(float value, protocol::DType dtype);

}  // namespace feedline::pipeline
