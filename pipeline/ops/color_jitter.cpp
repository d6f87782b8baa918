#include <algorithm>
#include <array>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {
namespace {

// Far past the factor that takes every level to black or white, and well inside a float's range.
constexpr double kMaxFactor = 1e30;

// In the order of Enhance::Quality, and then the hue.
constexpr std::array kNames{"brightness", "contrast", "saturation", "hue"};
constexpr std::size_t kHue = 3;

// Nothing where the argument asks for no change.
std::optional<Range> read_range(const Arguments& arguments, std::size_t which) {
  const std::string name = kNames.at(which);
  const std::vector<double> ends = arguments.reals(name, {0, 1, 2});
  if (ends.empty()) return std::nullopt;
  const double unchanged = which == kHue ? 0 : 1;
  Range range{ends.front(), ends.back()};
  if (ends.size() == 1) {
    arguments.require(ends[0] >= 0, name, "not be negative");
    range = {which == kHue ? -ends[0] : std::max(1 - ends[0], 0.0), unchanged + ends[0]};
  }
  if (which == kHue) {
    arguments.require(-0.5 <= range.low && range.low <= range.high && range.high <= 0.5, name,
                      "be at most 0.5, or (low, high) with -0.5 <= low <= high <= 0.5");
  } else {
    arguments.require(0 <= range.low && range.low <= range.high, name,
                      "be one number, or (low, high) with 0 <= low <= high");
  }
  if (range.low == unchanged && range.high == unchanged) return std::nullopt;
  return range;
}

}  // namespace

Op make_ColorJitter(const Arguments& arguments) {
  std::array<std::optional<Range>, kNames.size()> ranges;
  for (std::size_t which = 0; which < ranges.size(); ++which) {
    ranges[which] = read_range(arguments, which);
  }
  const auto edit = [ranges](Plan& plan, Random& random) {
    std::array<std::size_t, kNames.size()> order{0, 1, 2, 3};
    for (std::size_t left = order.size(); left > 1; --left) {
      std::swap(order[left - 1], order[random.below(left)]);
    }
    for (const std::size_t which : order) {
      const std::optional<Range>& range = ranges[which];
      if (!range) continue;
      const double drawn = std::min(random.uniform(range->low, range->high), kMaxFactor);
      const auto factor = static_cast<float>(drawn);
      if (which == kHue) {
        plan.retouch(ShiftHue{static_cast<std::uint8_t>(static_cast<int>(factor * 255.0))});
      } else {
        plan.retouch(Enhance{static_cast<Enhance::Quality>(which), factor});
      }
    }
  };
  return {.edit = edit, .keeps_size = true};
}

}  // namespace feedline::pipeline
