#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

Op make_RandomVerticalFlip(const Arguments& arguments) {
  const auto edit = [p = arguments.probability()](Plan& plan, Random& random) {
    if (random.chance(p)) plan.flip_top_bottom();
  };
  return {.edit = edit, .keeps_size = true};
}

}  // namespace feedline::pipeline
