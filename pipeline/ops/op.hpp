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

// Each is in the file of its name, and has a line in recipe.cpp.
Op center_crop(const Arguments& arguments);
Op normalize(const Arguments& arguments);
Op random_crop(const Arguments& arguments);
Op random_horizontal_flip(const Arguments& arguments);
Op random_resized_crop(const Arguments& arguments);
Op random_vertical_flip(const Arguments& arguments);
Op resize(const Arguments& arguments);

}  // namespace feedline::pipeline
