#include "pipeline/ops/recipe.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace feedline::pipeline {

#define FEEDLINE_OP(NAME) Op make_##NAME(const Arguments& arguments);
#include "pipeline/ops/registry.def"
#undef FEEDLINE_OP

namespace {

Op build(const OpSpec& spec) {
#define FEEDLINE_OP(NAME) \
  if (spec.name == #NAME) return make_##NAME(Arguments(spec));
#include "pipeline/ops/registry.def"
#undef FEEDLINE_OP
  throw std::invalid_argument(fmt::format("there is no op named {:?}", spec.name));
}

}  // namespace

Recipe::Recipe(const std::vector<OpSpec>& specs) {
  for (const OpSpec& spec : specs) {
    if (values()) {
      throw std::invalid_argument(fmt::format(
          "Normalize must be the last op, but {} follows it; move it to the end", spec.name));
    }
    ops_.push_back(build(spec));
  }
}

Plan Recipe::plan(Size source, std::uint64_t seed) const {
  Plan plan(source);
  Random random(seed);
  for (const Op& op : ops_) op.edit(plan, random);
  return plan;
}

std::optional<Size> Recipe::output_size() const {
  std::optional<Size> size;
  for (const Op& op : ops_) {
    if (!op.keeps_size) size = op.output_size;
  }
  return size;
}

}  // namespace feedline::pipeline
