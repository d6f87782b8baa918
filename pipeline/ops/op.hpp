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
};

}  // namespace feedline::pipeline
