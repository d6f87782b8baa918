#pragma once

#include <optional>
#include <vector>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

// A validated list of ops.
class Recipe {
 public:
  // Throws std::invalid_argument.
  explicit Recipe(const std::vector<OpSpec>& specs);

  Plan plan(Size source, std::uint64_t seed) const;

  // The size of every output, if it does not depend on the input.
  std::optional<Size> output_size() const { return output_size_; }

  // Null if the output stays uint8.
  std::shared_ptr<const ValueTable> values() const { return values_; }

  // Whether the output is a function of 8-bit levels alone, through values().
  bool travels_as_levels() const;

 private:
  std::vector<Op> ops_;
  std::optional<Size> output_size_;
  std::shared_ptr<const ValueTable> values_;
};

}  // namespace feedline::pipeline
