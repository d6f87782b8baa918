#include <cmath>
#include <limits>

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {
namespace {

constexpr int kDraws = 10;

std::optional<Rect> draw_area(Size image, Random& random, Range scale, Range ratio) {
  for (int draw = 0; draw < kDraws; ++draw) {
    const double area = static_cast<double>(image.pixels()) * random.uniform(scale.low, scale.high);
    const double tallness = std::exp(random.uniform(std::log(ratio.low), std::log(ratio.high)));
    const double rows = std::nearbyint(std::sqrt(area * tallness));
    const double columns = std::nearbyint(std::sqrt(area / tallness));
    if (rows < image.height && columns < image.width) {
      const auto place = [&](int length, int side) {
        const auto begin = static_cast<int>(random.below(side - length + 1));
        return Span{begin, begin + length};
      };
      const Span y = place(static_cast<int>(rows), image.height);
      return Rect{place(static_cast<int>(columns), image.width), y};
    }
  }
  return std::nullopt;
}

std::array<float, kChannels> read_colour(const Arguments& arguments) {
  const std::vector<double> values = arguments.reals("value", {1, 3});
  std::array<float, kChannels> colour{};
  for (std::size_t c = 0; c < colour.size(); ++c) {
    const double value = values[c % values.size()];
    arguments.require(std::abs(value) <= std::numeric_limits<float>::max(), "value",
                      "fit in a float32");
    arguments.require(
        arguments.follows_normalize() || (value >= 0 && value <= 255 && value == std::floor(value)),
        "value", "be a whole level from 0 to 255 unless the op follows Normalize");
    colour[c] = static_cast<float>(value);
  }
  return colour;
}

}  // namespace

Op make_RandomErasing(const Arguments& arguments) {
  const double p = arguments.probability();
  const Range scale = arguments.range("scale");
  arguments.require(scale.high <= 1, "scale", "be at most 1");
  const Range ratio = arguments.range("ratio");
  arguments.require(ratio.low > 0, "ratio", "be positive");
  const bool is_noise = arguments.is_word("value") && arguments.choice("value", {"random"}) == 0;
  const auto colour = is_noise ? std::array<float, kChannels>{} : read_colour(arguments);
  const bool on_values = arguments.follows_normalize();

  const auto edit = [=](Plan& plan, Random& random) {
    if (!random.chance(p)) return;
    const std::optional<Rect> area = draw_area(plan.size(), random, scale, ratio);
    if (!area) return;
    Erase erase{*area, colour};
    if (is_noise) erase.noise_seed = random.bits();
    if (on_values) {
      plan.erase_values(erase);
    } else {
      plan.retouch(erase);
    }
  };
  return {
      .edit = edit, .keeps_size = true, .may_follow_normalize = true, .edits_values = on_values};
}

}  // namespace feedline::pipeline
