#include "pipeline/sound/resampler.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "pipeline/sound/tile_sums.hpp"

namespace feedline::pipeline::sound {
namespace {

constexpr std::int64_t kHalfWidth = 33;  // In samples of the lower rate.
constexpr std::int64_t kSteps = 2048;    // Points of the curve for each such sample.
constexpr double kCutoff = 0.95;
constexpr double kBeta = 10.2;
constexpr std::int64_t kMostWeights = 1 << 20;
constexpr std::int64_t kPeriodsAtOnce = 8 * kTileSignals;  // Their inputs stay in the cache.

double bessel_i0(double x) {
  double sum = 1;
  double term = 1;
  for (int k = 1; term > 1e-12 * sum; ++k) {
    term *= x * x / (4.0 * k * k);
    sum += term;
  }
  return sum;
}

// The filter's response, from its centre outwards.
const std::vector<float>& curve() {
  static const std::vector<float> points = [] {
    std::vector<float> made(kHalfWidth * kSteps + 1);
    const double peak = bessel_i0(kBeta);
    made[0] = kCutoff;
    for (std::size_t n = 1; n + 1 < made.size(); ++n) {
      const double time = static_cast<double>(n) / kSteps;
      const double part = time / kHalfWidth;
      const double sinc = std::sin(std::numbers::pi * kCutoff * time) / (std::numbers::pi * time);
      made[n] = static_cast<float>(sinc * bessel_i0(kBeta * std::sqrt(1 - part * part)) / peak);
    }
    return made;
  }();
  return points;
}

std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

// `count` inputs from `first` on: in place if all are there, or else among zeros in `spare`.
const float* padded(std::span<const float> stored, std::int64_t first, std::int64_t count,
                    std::vector<float>& spare) {
  if (first >= 0 && first + count <= std::ssize(stored)) return stored.data() + first;
  spare.assign(count, 0);
  const std::int64_t from = std::max<std::int64_t>(first, 0);
  const std::int64_t to = std::min<std::int64_t>(first + count, std::ssize(stored));
  if (from < to) std::copy_n(stored.data() + from, to - from, spare.data() + (from - first));
  return spare.data();
}

}  // namespace

Resampler::Resampler(int stored_rate, int rate) {
  if (std::min(stored_rate, rate) < kLeastRate || std::max(stored_rate, rate) > kMostRate) {
    throw std::invalid_argument("a sample rate must be from 1,000 to 768,000");
  }
  up_ = rate / std::gcd(stored_rate, rate);
  down_ = stored_rate / std::gcd(stored_rate, rate);
  reach_ = divide_up(kHalfWidth * std::max(up_, down_), up_);
  rows_ = 2 * reach_ + divide_up((kTileOutputs - 1) * down_, up_);
  // A period's last tile may be part empty, so a short period is repeated.
  period_ = up_ * std::min(kTileOutputs / std::gcd(up_, kTileOutputs), divide_up(256, up_));
  const std::int64_t weights = divide_up(period_, kTileOutputs) * kTileOutputs * rows_;
  if (weights > kMostWeights) return;
  tiles_.resize(weights);
  for (std::int64_t output = 0; output < period_; output += kTileOutputs) {
    weigh(output, tiles_.data() + output * rows_);
  }
}

std::int64_t Resampler::first_input(std::int64_t output) const {
  return output * down_ / up_ - reach_ + 1;
}

std::pair<std::int64_t, std::int64_t> Resampler::inputs_for(std::int64_t start,
                                                            std::int64_t stop) const {
  return {first_input(start), first_input(stop - 1) + 2 * reach_};
}

void Resampler::weigh(std::int64_t output, float* tile) const {
  const std::vector<float>& points = curve();
  const auto larger = static_cast<double>(std::max(up_, down_));
  const double gain = static_cast<double>(up_) / larger;
  const double step = kSteps / larger;
  const std::int64_t first = first_input(output);
  for (std::int64_t row = 0; row < rows_; ++row) {
    for (std::int64_t lane = 0; lane < kTileOutputs; ++lane) {
      const std::int64_t apart = std::abs((first + row) * up_ - (output + lane) * down_);
      const double place = static_cast<double>(apart) * step;
      const auto point = static_cast<std::int64_t>(place);
      double weight = 0;
      if (apart < kHalfWidth * std::max(up_, down_)) {
        const double part = place - static_cast<double>(point);
        weight = points[point] + part * (points[point + 1] - points[point]);
      }
      *tile++ = static_cast<float>(gain * weight);
    }
  }
}

void Resampler::run(std::span<const float> stored, std::int64_t stored_start, std::span<float> out,
                    std::int64_t start) const {
  const std::int64_t stop = start + std::ssize(out);
  std::vector<float> made(tiles_.empty() ? rows_ * kTileOutputs : 0);
  std::array<std::vector<float>, kTileSignals> spares;
  std::array<const float*, kTileSignals> signals{};
  std::array<float, kTileSignals * kTileOutputs> sums{};
  const std::int64_t stride = period_ / up_ * down_;

  for (std::int64_t block = start / period_; block * period_ < stop; block += kPeriodsAtOnce) {
    for (std::int64_t phase = 0; phase < period_; phase += kTileOutputs) {
      // The periods in which this tile has an output that is wanted.
      const std::int64_t lanes = std::min(kTileOutputs, period_ - phase);
      const std::int64_t from = block + (block * period_ + phase + lanes <= start ? 1 : 0);
      const std::int64_t to = std::min(block + kPeriodsAtOnce, divide_up(stop - phase, period_));
      if (from >= to) continue;
      if (tiles_.empty()) weigh(phase, made.data());
      const float* tile = tiles_.empty() ? made.data() : tiles_.data() + phase * rows_;
      const std::int64_t input = first_input(phase) - stored_start;

      for (std::int64_t period = from; period < to; period += kTileSignals) {
        const std::int64_t count = std::min(kTileSignals, to - period);
        for (std::int64_t n = 0; n < kTileSignals; ++n) {
          signals[n] = n < count ? padded(stored, (period + n) * stride + input, rows_, spares[n])
                                 : signals[0];
        }
        sum_tile(tile, rows_, signals.data(), sums.data());
        for (std::int64_t n = 0; n < count; ++n) {
          const std::int64_t first = (period + n) * period_ + phase;
          const std::int64_t kept = std::max(first, start);
          std::copy_n(sums.data() + n * kTileOutputs + (kept - first),
                      std::min(first + lanes, stop) - kept, out.data() + (kept - start));
        }
      }
    }
  }
}

}  // namespace feedline::pipeline::sound
