#include "pipeline/ops/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace feedline::pipeline {

std::vector<double> Arguments::reals(const std::string& name,
                                     std::initializer_list<std::size_t> counts) const {
  const auto found = spec_.numbers.find(name);
  std::vector<double> values = found != spec_.numbers.end() ? found->second : std::vector<double>();
  require(std::ranges::count(counts, values.size()) != 0, name,
          fmt::format("have {} value(s)", fmt::join(counts, " or ")));
  for (const double value : values) require(std::isfinite(value), name, "be finite");
  return values;
}

std::vector<int> Arguments::integers(const std::string& name,
                                     std::initializer_list<std::size_t> counts, int lowest,
                                     int highest) const {
  std::vector<int> values;
  for (const double value : reals(name, counts)) {
    require(value >= lowest && value <= highest && value == std::floor(value), name,
            fmt::format("be whole, from {} to {}", lowest, highest));
    values.push_back(static_cast<int>(value));
  }
  return values;
}

Range Arguments::range(const std::string& name) const {
  const std::vector<double> ends = reals(name, {2});
  require(ends[0] >= 0 && ends[0] <= ends[1] && ends[1] > 0, name,
          "be (low, high) with 0 <= low <= high and high > 0");
  return {ends[0], ends[1]};
}

std::size_t Arguments::choice(const std::string& name,
                              std::initializer_list<std::string_view> choices) const {
  const auto word = spec_.words.find(name);
  const auto* const found =
      word != spec_.words.end() ? std::ranges::find(choices, word->second) : choices.end();
  require(found != choices.end(), name, fmt::format("be \"{}\"", fmt::join(choices, "\" or \"")));
  return found - choices.begin();
}

Size Arguments::size() const {
  const std::vector<int> sides = integers("size", {1, 2}, 1);
  const Size size{sides.back(), sides.front()};
  require(size.pixels() <= kMaxPixels, "size", fmt::format("give at most {} pixels", kMaxPixels));
  return size;
}

Filter Arguments::filter() const {
  return static_cast<Filter>(choice("interpolation", {"bilinear", "bicubic"}));
}

double Arguments::probability() const {
  const double p = reals("p", {1}).front();
  require(p >= 0 && p <= 1, "p", "be from 0 to 1");
  return p;
}

Rgb Arguments::fill() const {
  const std::vector<int> levels = integers("fill", {1, 3}, 0, 255);
  Rgb fill{};
  for (std::size_t c = 0; c < fill.size(); ++c) fill[c] = levels[c % levels.size()];
  return fill;
}

void Arguments::require(bool holds, const std::string& name, std::string_view rule) const {
  if (holds) return;
  std::string value = "nothing";
  if (const auto word = spec_.words.find(name); word != spec_.words.end()) {
    value = fmt::format("{:?}", word->second);
  } else if (const auto numbers = spec_.numbers.find(name); numbers != spec_.numbers.end()) {
    value = fmt::format("{}", fmt::join(numbers->second, ", "));
    if (numbers->second.size() != 1) value = "(" + value + ")";
  }
  throw std::invalid_argument(fmt::format("{}: {} must {}, got {}", spec_.name, name, rule, value));
}

}  // namespace feedline::pipeline
