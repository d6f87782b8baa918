#include <algorithm>
#include <bit>
#include <cmath>

#include "pipeline/ops/op.hpp"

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

std::uint32_t bits_of(float value, DType dtype) {
  if (dtype == DType::kFloat32) return std::bit_cast<std::uint32_t>(value);
  return dtype == DType::kFloat16 ? float16_bits(value) : bfloat16_bits(value);
}

}  // namespace

Op make_Normalize(const Arguments& arguments) {
  const std::vector<double> means = arguments.reals("mean", {1, 3});
  const std::vector<double> deviations = arguments.reals("std", {1, 3});
  const auto table = std::make_shared<ValueTable>();
  table->dtype = std::array{DType::kFloat32, DType::kFloat16, DType::kBfloat16}.at(
      arguments.choice("dtype", {"float32", "float16", "bfloat16"}));

  for (int channel = 0; channel < kChannels; ++channel) {
    // In float32 at every step, as in torchvision, so that the bits are the same.
    const auto mean = static_cast<float>(means[channel % means.size()]);
    const auto deviation = static_cast<float>(deviations[channel % deviations.size()]);
    arguments.require(deviation != 0, "std", "not be zero");
    for (int level = 0; level < ValueTable::kLevels; ++level) {
      const float value = (static_cast<float>(level) / 255 - mean) / deviation;
      table->bits.at(channel * ValueTable::kLevels + level) = bits_of(value, table->dtype);
    }
  }
  return {.edit = [](Plan& /*plan*/, Random& /*random*/) {}, .keeps_size = true, .values = table};
}

}  // namespace feedline::pipeline
