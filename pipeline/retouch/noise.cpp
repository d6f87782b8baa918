#include "pipeline/retouch/noise.hpp"

#include <cmath>
#include <numbers>

#include "pipeline/plan/value_table.hpp"

namespace feedline::pipeline {
namespace {

using protocol::DType;

Noise::Table make_table(DType dtype) {
  const auto bits = [dtype](double quantile) -> std::uint32_t {
    if (dtype == DType::kUint8) return static_cast<std::uint8_t>(static_cast<int>(quantile));
    return bits_of(static_cast<float>(quantile), dtype);
  };
  constexpr std::size_t kHalf = Noise::kQuantiles / 2;
  constexpr int kNewtonSteps = 6;  // Each search starts from the quantile before, which is near.
  Noise::Table table{};
  double quantile = 0;
  for (std::size_t i = 0; i < kHalf; ++i) {
    const double share = (static_cast<double>(i) + 0.5) / Noise::kQuantiles;  // From 0 up to it.
    for (int step = 0; step < kNewtonSteps; ++step) {
      const double density = std::exp(-quantile * quantile / 2) / std::sqrt(2 * std::numbers::pi);
      quantile += (share - std::erf(quantile / std::numbers::sqrt2) / 2) / density;
    }
    table[i] = bits(quantile);
    table[kHalf + i] = bits(-quantile);
  }
  return table;
}

template <DType kType>
const Noise::Table& table_of() {
  static const Noise::Table table = make_table(kType);
  return table;
}

}  // namespace

const Noise::Table& Noise::table(DType dtype) {
  if (dtype == DType::kUint8) return table_of<DType::kUint8>();
  if (dtype == DType::kFloat32) return table_of<DType::kFloat32>();
  return dtype == DType::kFloat16 ? table_of<DType::kFloat16>() : table_of<DType::kBfloat16>();
}

}  // namespace feedline::pipeline
