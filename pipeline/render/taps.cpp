#include "pipeline/render/taps.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace feedline::pipeline {
namespace {

double triangle(double distance) { return std::max(1 - distance, 0.0); }

// Keys's cubic with a = -0.5.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((-0.5 * distance + 2.5) * distance - 4) * distance + 2 : 0;
}

// Coordinates here are relative to the axis's window.
class Kernel {
 public:
  Kernel(const Axis& axis, Filter filter)
      : filter_(filter),
        extent_(axis.window.size()),
        scale_(static_cast<double>(extent_) / axis.resampled),
        stretch_(std::max(scale_, 1.0)),
        radius_(extent_ == axis.resampled ? 0.5 : stretch_ * (filter == Filter::kBicubic ? 2 : 1)) {
  }

  Span reach(int pixel) const {
    const double middle = centre(pixel) + 0.5;
    return {std::max(static_cast<int>(middle - radius_), 0),
            std::min(static_cast<int>(middle + radius_), extent_)};
  }

  // Rounds running totals, not single weights, so that the rounding errors do not add up.
  void write_weights(int pixel, std::int16_t* out) {
    const Span run = reach(pixel);
    const double inverse_stretch = 1 / stretch_;
    totals_.clear();
    double total = 0;
    for (int at = run.begin; at < run.end; ++at) {
      const double distance = std::abs(at + 0.5 - centre(pixel)) * inverse_stretch;
      totals_.push_back(total +=
                        filter_ == Filter::kBicubic ? cubic(distance) : triangle(distance));
    }
    const double unit = (1 << kWeightBits) / total;
    long before = 0;
    for (const double partial : totals_) {
      const long rounded = std::lrint(partial * unit);
      *out++ = static_cast<std::int16_t>(rounded - before);
      before = rounded;
    }
  }

 private:
  double centre(int pixel) const { return (pixel + 0.5) * scale_; }

  Filter filter_;
  int extent_;
  double scale_;
  double stretch_;
  double radius_;
  std::vector<double> totals_;
};

}  // namespace

Taps::Taps(const Axis& axis, Filter filter, Span wanted) : starts(wanted.size()) {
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
  length = (longest + kGroup - 1) / kGroup * kGroup;

  weights.resize(starts.size() * length);
  for (int output = 0; output < size(); ++output) {
    const int pick = axis.picks[wanted.begin + output];
    if (pick == Axis::kFill) continue;
    // A short run near the end starts early, with leading zeros, to stay inside the input.
    const int begin = kernel.reach(pick).begin;
    const int start = std::min(begin, used.end - longest);
    starts[output] = start - used.begin;
    kernel.write_weights(pick,
                         &weights[static_cast<std::size_t>(output) * length + (begin - start)]);
  }
}

}  // namespace feedline::pipeline
