#include "pipeline/plan/value_table.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace feedline::pipeline {
namespace {

using protocol::DType;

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

void ValueFormula::set(int channel, float own_mean, float deviation) {
  mean.at(channel) = own_mean;
  high.at(channel) = 1 / deviation;
  low.at(channel) = static_cast<float>(1.0 / deviation - high.at(channel));
}

float ValueFormula::value(int channel, int level) const {
  const auto whole = static_cast<float>(level);
  const float centred = std::fma(whole, kLevelHigh, whole * kLevelLow) - mean.at(channel);
  return std::fma(centred, high.at(channel), centred * low.at(channel));
}

std::uint32_t bits_of(float value, DType dtype) {
  if (dtype == DType::kFloat32) return std::bit_cast<std::uint32_t>(value);
  return dtype == DType::kFloat16 ? float16_bits(value) : bfloat16_bits(value);
}

}  // namespace feedline::pipeline
