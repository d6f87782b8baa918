#include "pipeline/plan/value_table.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace feedline::pipeline {
namespace {

// Both round to nearest, ties to even. Neither is given a NaN.
std::uint32_t bfloat16_bits(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U;
}

std::uint32_t float16_bits(float value) {
  const float magnitude = std::min(std::abs(value), 0x1p16F);  // 2^16 encodes as infinity.
  const int exponent = std::max(std::ilogb(magnitude), -14);
  // The leading 1 of a normal number carries into the exponent field, hence 14 and not 15.
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return (std::signbit(value) ? 0x8000 : 0) + (exponent + 14) * 1024 + steps;
}

}  // namespace

void ValueTable::set(int channel, int level, float value) {
  std::uint32_t& entry = bits.at(channel * kLevels + level);
  switch (dtype) {
    case protocol::DType::kFloat16:
      entry = float16_bits(value);
      break;
    case protocol::DType::kBfloat16:
      entry = bfloat16_bits(value);
      break;
    default:
      entry = std::bit_cast<std::uint32_t>(value);
  }
}

}  // namespace feedline::pipeline
