#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

using protocol::DType;

Op make_Normalize(const Arguments& arguments) {
  const std::vector<double> means = arguments.reals("mean", {1, 3});
  const std::vector<double> deviations = arguments.reals("std", {1, 3});
  const auto table = std::make_shared<ValueTable>();
  table->dtype = std::array{DType::kFloat32, DType::kFloat16, DType::kBfloat16}.at(
      arguments.choice("dtype", {"float32", "float16", "bfloat16"}));

  ValueFormula formula;
  bool is_formula_exact = table->dtype == DType::kFloat32;
  for (int channel = 0; channel < kChannels; ++channel) {
    // In float32 at every step, as in torchvision, so that the bits are the same.
    const auto mean = static_cast<float>(means[channel % means.size()]);
    const auto deviation = static_cast<float>(deviations[channel % deviations.size()]);
    arguments.require(deviation != 0, "std", "not be zero");
    formula.set(channel, mean, deviation);
    for (int level = 0; level < ValueTable::kLevels; ++level) {
      const float value = (static_cast<float>(level) / 255 - mean) / deviation;
      const std::uint32_t bits = bits_of(value, table->dtype);
      table->bits.at(channel * ValueTable::kLevels + level) = bits;
      is_formula_exact =
          is_formula_exact && bits_of(formula.value(channel, level), table->dtype) == bits;
    }
  }
  if (is_formula_exact) table->formula = formula;
  return {.edit = [](Plan& /*plan*/, Random& /*random*/) {}, .keeps_size = true, .values = table};
}

}  // namespace feedline::pipeline
