#include <algorithm>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {
namespace {

// `side * numerator / denominator`, rounded down; kept in range so that Plan can refuse it.
int scaled(int side, int numerator, int denominator) {
  return static_cast<int>(
      std::min<std::int64_t>(std::int64_t{side} * numerator / denominator, kMaxSide + 1));
}

// Either limit may be 0, for none.
Size keep_aspect(Size input, int short_side, int max_side) {
  const auto [input_short, input_long] = std::minmax(input.width, input.height);
  int long_side = scaled(short_side, input_long, input_short);
  if (short_side == 0) {
    short_side = scaled(max_side, input_short, input_long);
    long_side = max_side;
  } else if (max_side != 0 && long_side > max_side) {
    short_side = scaled(max_side, short_side, long_side);
    long_side = max_side;
  }
  return input.width <= input.height ? Size{short_side, long_side} : Size{long_side, short_side};
}

}  // namespace

Op make_Resize(const Arguments& arguments) {
  const Filter filter = arguments.filter();
  const std::vector<int> sides = arguments.integers("size", {0, 1, 2}, 1);
  const std::vector<int> limit = arguments.integers("max_size", {0, 1}, 1);
  if (sides.size() == 2) {
    arguments.require(limit.empty(), "max_size", "be left out when size is (height, width)");
    const Size size = arguments.size();
    return {[=](Plan& plan, Random& /*random*/) { plan.resize(size, filter); }, size};
  }

  arguments.require(!sides.empty() || !limit.empty(), "size", "be given unless max_size is");
  const int short_side = sides.empty() ? 0 : sides.front();
  const int max_side = limit.empty() ? 0 : limit.front();
  arguments.require(max_side == 0 || max_side > short_side, "max_size", "be greater than size");
  return {[=](Plan& plan, Random& /*random*/) {
    plan.resize(keep_aspect(plan.size(), short_side, max_side), filter);
  }};
}

}  // namespace feedline::pipeline
