#include <algorithm>
#include <cmath>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

Op make_RandomSolarize(const Arguments& arguments) {
  const double threshold = std::clamp(arguments.reals("threshold", {1}).front(), 0.0, 256.0);
  return retouch_by_chance(Solarize{static_cast<int>(std::ceil(threshold))},
                           arguments.probability());
}

}  // namespace feedline::pipeline
