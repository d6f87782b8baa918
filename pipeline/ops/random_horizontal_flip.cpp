#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

Op make_RandomHorizontalFlip(const Arguments& arguments) {
  const auto edit = [p = arguments.probability()](Plan& plan, Random& random) {
    if (random.chance(p)) plan.flip_left_right();
  };
  return {.edit = edit, .keeps_size = true};
}

}  // namespace feedline::pipeline
