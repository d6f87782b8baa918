#include "pipeline/ops/recipe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace feedline::pipeline {

#define FEEDLINE_OP(NAME) Op make_##NAME(const Arguments& arguments);
#include "pipeline/ops/registry.def"
#undef FEEDLINE_OP

namespace {

Op build(const OpSpec& spec, bool follows_normalize) {
#define FEEDLINE_OP(NAME) \
  if (spec.name == #NAME) return make_##NAME(Arguments(spec, follows_normalize));
#include "pipeline/ops/registry.def"
#undef FEEDLINE_OP
  throw std::invalid_argument(fmt::format("there is no op named {:?}", spec.name));
}

// The ops that a RandomApply holds.
struct Group {
  std::size_t end = 0;
  std::optional<Size> size_without = {};  // The output's size when they are passed over.
};

}  // namespace

Recipe::Recipe(const std::vector<OpSpec>& specs) {
  std::vector<Group> open;
  for (const OpSpec& spec : specs) {
    const Op& op = ops_.emplace_back(build(spec, values_ != nullptr));
    if (values_ && !op.may_follow_normalize) {
      throw std::invalid_argument(
          fmt::format("Normalize must be the last op but for RandomErasing, and {} follows it; "
                      "move {} before it",
                      spec.name, spec.name));
    }
    if (op.values && !open.empty()) {
      throw std::invalid_argument(
          "RandomApply cannot hold Normalize; put it after the RandomApply");
    }
    if (op.values) values_ = op.values;
    if (!op.keeps_size) output_size_ = op.output_size;

    const std::size_t left = (open.empty() ? specs.size() : open.back().end) - ops_.size();
    if (op.held > left) {
      throw std::invalid_argument(fmt::format(
          "{}: count must be at most the {} op(s) after it, got {}", spec.name, left, op.held));
    }
    if (op.held > 0) open.push_back({ops_.size() + op.held, output_size_});
    for (; !open.empty() && open.back().end == ops_.size(); open.pop_back()) {
      if (output_size_ != open.back().size_without) output_size_.reset();
    }
  }
}

Plan Recipe::plan(Size source, std::uint64_t seed) const {
  Plan plan(source);
  Random random(seed);
  for (std::size_t place = 0; place < ops_.size(); ++place) {
    const Op& op = ops_[place];
    op.edit(plan, random);
    if (op.held > 0 && !random.chance(op.chance_of_held)) place += op.held;
  }
  return plan;
}

bool Recipe::travels_as_levels() const { return std::ranges::none_of(ops_, &Op::edits_values); }

}  // namespace feedline::pipeline
