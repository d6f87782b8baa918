#include <algorithm>
#include <cmath>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {
namespace {

constexpr int kDraws = 10;

void crop_at_random(Plan& plan, Random& random, Range scale, Range ratio) {
  const Size input = plan.size();
  for (int draw = 0; draw < kDraws; ++draw) {
    const double area = static_cast<double>(input.pixels()) * random.uniform(scale.low, scale.high);
    const double aspect = std::exp(random.uniform(std::log(ratio.low), std::log(ratio.high)));
    const double width = std::nearbyint(std::sqrt(area * aspect));
    const double height = std::nearbyint(std::sqrt(area / aspect));
    if (width >= 1 && width <= input.width && height >= 1 && height <= input.height) {
      const Size size{static_cast<int>(width), static_cast<int>(height)};
      const auto top = static_cast<int>(random.below(input.height - size.height + 1));
      const auto left = static_cast<int>(random.below(input.width - size.width + 1));
      plan.crop(left, top, size);
      return;
    }
  }

  // No draw fitted: the largest central crop of an allowed shape.
  const auto side = [](double exact) {
    return std::max(static_cast<int>(std::nearbyint(exact)), 1);
  };
  const double aspect = static_cast<double>(input.width) / input.height;
  Size size = input;
  if (aspect < ratio.low) size.height = side(input.width / ratio.low);
  if (aspect > ratio.high) size.width = side(input.height * ratio.high);
  plan.crop((input.width - size.width) / 2, (input.height - size.height) / 2, size);
}

}  // namespace

Op make_RandomResizedCrop(const Arguments& arguments) {
  const Size size = arguments.size();
  const Filter filter = arguments.filter();
  const Range scale = arguments.range("scale");
  const Range ratio = arguments.range("ratio");
  arguments.require(ratio.low > 0, "ratio", "be positive");
  const auto edit = [=](Plan& plan, Random& random) {
    crop_at_random(plan, random, scale, ratio);
    plan.resize(size, filter);
  };
  return {edit, size};
}

}  // namespace feedline::pipeline
