#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

Op make_GaussianBlur(const Arguments& arguments) {
  constexpr int kMaxKernelSide = 1023;
  const std::vector<int> sides = arguments.integers("kernel_size", {1, 2}, 1, kMaxKernelSide);
  const Size kernel{sides.front(), sides.back()};  // Unlike an image's size, the width is first.
  arguments.require(kernel.width % 2 == 1 && kernel.height % 2 == 1, "kernel_size", "be odd");
  const std::vector<double> ends = arguments.reals("sigma", {1, 2});
  const Range sigma{ends.front(), ends.back()};
  arguments.require(sigma.low > 0 && sigma.low <= sigma.high, "sigma",
                    "be positive, or (low, high) with 0 < low <= high");
  const auto edit = [=](Plan& plan, Random& random) {
    plan.retouch(Blur{kernel, random.uniform(sigma.low, sigma.high)});
  };
  return {.edit = edit, .keeps_size = true};
}

}  // namespace feedline::pipeline
