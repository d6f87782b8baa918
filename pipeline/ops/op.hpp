#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "actors/protocol/random.hpp"
#include "pipeline/ops/arguments.hpp"
#include "pipeline/plan/plan.hpp"
#include "pipeline/plan/value_table.hpp"

namespace feedline::pipeline {

using protocol::Random;

// A validated op. `edit` throws std::runtime_error for an image that it cannot be applied to.
struct Op {
  std::function<void(Plan&, Random&)> edit;
  std::optional<Size> output_size = {};  // If it is the same for every input.
  bool keeps_size = false;
  std::shared_ptr<const ValueTable> values = {};
  bool may_follow_normalize = false;
  bool edits_values = false;  // It may give values that no level stands for.
  std::size_t held = 0;  // So many of the ops after this one are done only with the chance below.
  double chance_of_held = 1;
};

inline Op retouch_by_chance(const Retouch& retouch, double probability) {
  const auto edit = [=](Plan& plan, Random& random) {
    if (random.chance(probability)) plan.retouch(retouch);
  };
  return {.edit = edit, .keeps_size = true};
}

}  // namespace feedline::pipeline
