#include "pipeline/render/taps.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

// The bytes must equal Pillow's, so the order of each floating-point operation here matters.
namespace feedline::pipeline {
namespace {

double sinc(double at) {
  const double angle = at * std::numbers::pi;
  return at == 0 ? 1 : std::sin(angle) / angle;
}

double radius_of(Filter filter) {
  constexpr std::array kRadii{1.0, 2.0, 3.0, 0.5};  // Bilinear, bicubic, Lanczos and box.
  return kRadii.at(static_cast<std::size_t>(filter));
}

double height_of(Filter filter, double at) {
  const double distance = std::abs(at);
  switch (filter) {
    case Filter::kBilinear:
      return std::max(1 - distance, 0.0);
    case Filter::kBicubic:  // Keys's, with a = -0.5.
      if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
      return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
    case Filter::kLanczos:
      return at >= -3 && at < 3 ? sinc(at) * sinc(at / 3) : 0;
    case Filter::kBox:
      break;
  }
  return at > -0.5 && at <= 0.5 ? 1 : 0;
}

// Coordinates here are relative to the axis's window.
class Kernel {
 public:
  Kernel(const Axis& axis, Filter filter)
      : filter_(axis.window.size() == axis.resampled ? Filter::kBox : filter),
        extent_(axis.window.size()),
        scale_(static_cast<double>(extent_) / axis.resampled),
        inverse_stretch_(1 / std::max(scale_, 1.0)),
        radius_(std::max(scale_, 1.0) * radius_of(filter_)) {}

  Span reach(int pixel) const {
    const double first = centre(pixel) - radius_ + 0.5;
    const double past_last = centre(pixel) + radius_ + 0.5;
    return {std::max(static_cast<int>(first), 0), std::min(static_cast<int>(past_last), extent_)};
  }

  // They take the places from `place` on.
  void write_weights(int pixel, WeightPair* pairs, int place) {
    const Span run = reach(pixel);
    heights_.resize(run.size());
    double total = 0;
    for (int at = run.begin; at < run.end; ++at) {
      const double offset = (at - centre(pixel) + 0.5) * inverse_stretch_;
      total += heights_[at - run.begin] = height_of(filter_, offset);
    }
    for (const double height : heights_) {
      const double scaled = (total != 0 ? height / total : 0) * (1 << kWeightBits);
      const int weight = static_cast<int>(scaled + std::copysign(0.5, scaled));
      WeightPair& pair = pairs[place / 2];
      pair.high[place % 2] = static_cast<std::int16_t>(weight >> WeightPair::kLowBits);
      pair.low[place % 2] = static_cast<std::int16_t>(weight & ((1 << WeightPair::kLowBits) - 1));
      ++place;
    }
  }

 private:
  double centre(int pixel) const { return (pixel + 0.5) * scale_; }

  Filter filter_;
  int extent_;
  double scale_;
  double inverse_stretch_;
  double radius_;
  std::vector<double> heights_;
};

}  // namespace

Taps::Taps(const Axis& axis, Filter filter, Span wanted)
    : is_resampled(axis.window.size() != axis.resampled), starts(wanted.size()) {
  Kernel kernel(axis, filter);
  Span used{std::numeric_limits<int>::max(), 0};
  int longest = 1;
  for (int output = 0; output < size(); ++output) {
    const int pick = axis.picks[wanted.begin + output];
    if (pick == Axis::kFill) {
      filled.push_back(output);
      continue;
    }
    const Span run = kernel.reach(pick);
    used = {std::min(used.begin, run.begin), std::max(used.end, run.end)};
    longest = std::max(longest, run.size());
  }
  if (filled.size() == starts.size()) used = {0, 1};
  input = {axis.window.begin + used.begin, axis.window.begin + used.end};
  length = longest + longest % 2;

  weights.resize(starts.size() * length / 2);
  for (int output = 0; output < size(); ++output) {
    const int pick = axis.picks[wanted.begin + output];
    if (pick == Axis::kFill) continue;
    // A short run near the end starts early, with leading zeros, to stay inside the input.
    const int begin = kernel.reach(pick).begin;
    const int start = std::min(begin, used.end - longest);
    starts[output] = start - used.begin;
    kernel.write_weights(pick, &weights[static_cast<std::size_t>(output) * length / 2],
                         begin - start);
  }
}

}  // namespace feedline::pipeline
