#include <algorithm>
#include <cmath>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

Op make_CenterCrop(const Arguments& arguments) {
  const Size size = arguments.size();
  const auto edit = [size](Plan& plan, Random& /*random*/) {
    const int lack_x = std::max(size.width - plan.size().width, 0);
    const int lack_y = std::max(size.height - plan.size().height, 0);
    if (lack_x + lack_y > 0) {
      plan.pad({lack_x / 2, lack_y / 2, (lack_x + 1) / 2, (lack_y + 1) / 2}, Border::kConstant, {});
    }
    // Halves go to the even side, as with Python's round().
    const auto margin = [](int spare) { return static_cast<int>(std::nearbyint(spare / 2.0)); };
    plan.crop(margin(plan.size().width - size.width), margin(plan.size().height - size.height),
              size);
  };
  return {edit, size};
}

}  // namespace feedline::pipeline
