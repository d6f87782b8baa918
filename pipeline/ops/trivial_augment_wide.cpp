#include "pipeline/ops/augmentation_space.hpp"

namespace feedline::pipeline {

Op make_TrivialAugmentWide(const Arguments& arguments) {
  const AugmentationSpace space(
      arguments,
      {.shear = 0.99, .shift_pixels = 32, .degrees = 135, .enhancement = 0.99, .bits_dropped = 6});
  const auto edit = [space](Plan& plan, Random& random) {
    const auto bin = static_cast<int>(random.below(space.bins()));
    space.apply_one(plan, random, bin);
  };
  return {.edit = edit, .keeps_size = true};
}

}  // namespace feedline::pipeline
