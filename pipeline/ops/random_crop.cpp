#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

Op make_RandomCrop(const Arguments& arguments) {
  const Size size = arguments.size();
  const std::vector<int> sides = arguments.integers("padding", {0, 1, 2, 4}, 0);
  const bool pad_if_needed = arguments.integers("pad_if_needed", {1}, 0, 1).front() != 0;
  const auto border = static_cast<Border>(
      arguments.choice("padding_mode", {"constant", "edge", "reflect", "symmetric"}));
  const Rgb fill = arguments.fill();

  const auto edit = [=](Plan& plan, Random& random) {
    if (const std::size_t n = sides.size(); n != 0) {
      plan.pad({sides[0], sides[1 % n], sides[2 % n], sides[3 % n]}, border, fill);
    }
    const Size input = plan.size();
    const int lack_x = std::max(size.width - input.width, 0);
    const int lack_y = std::max(size.height - input.height, 0);
    if (lack_x + lack_y > 0) {
      if (!pad_if_needed) {
        throw std::runtime_error(
            fmt::format("RandomCrop cannot take {}x{} pixels from {}x{}; pass pad_if_needed=True "
                        "or Resize first",
                        size.width, size.height, input.width, input.height));
      }
      plan.pad({lack_x, lack_y, lack_x, lack_y}, border, fill);
    }
    const auto top = static_cast<int>(random.below(plan.size().height - size.height + 1));
    const auto left = static_cast<int>(random.below(plan.size().width - size.width + 1));
    plan.crop(left, top, size);
  };
  return {edit, size};
}

}  // namespace feedline::pipeline
