#include "pipeline/ops/augmentation_space.hpp"

namespace feedline::pipeline {

Op make_RandAugment(const Arguments& arguments) {
  constexpr int kMaxOps = 1000;
  const AugmentationSpace space(arguments, {.shear = 0.3,
                                            .shift_share = 150.0 / 331,
                                            .degrees = 30,
                                            .enhancement = 0.9,
                                            .bits_dropped = 4});
  const int count = arguments.integers("num_ops", {1}, 0, kMaxOps).front();
  const int bin = arguments.integers("magnitude", {1}, 0, space.bins() - 1).front();
  const auto edit = [=](Plan& plan, Random& random) {
    for (int done = 0; done < count; ++done) space.apply_one(plan, random, bin);
  };
  return {.edit = edit, .keeps_size = true};
}

}  // namespace feedline::pipeline
