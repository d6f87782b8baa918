#include "trainer_client/monitoring/histogram.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace feedline::client {

void Histogram::add(double seconds, std::uint64_t times) {
  counts_[bucket_of(seconds)] += times;
  sum_ += seconds * static_cast<double>(times);
}

void Histogram::add_each(std::span<const float> durations) {
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  double sum = 0;
  for (const float seconds : durations) {
    ++counts[bucket_of(seconds)];
    sum += seconds;
  }
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0) counts_[i] += counts[i];
  }
  sum_ += sum;
}

protocol::MetricValue Histogram::reading(std::string name, std::string help) const {
  protocol::MetricValue reading{std::move(name), std::move(help), sum_};
  std::uint64_t count = 0;
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    const double bound = i < kBounds.size() ? kBounds[i] : std::numeric_limits<double>::infinity();
    reading.buckets.push_back({bound, count += counts_[i]});
  }
  return reading;
}

std::size_t Histogram::bucket_of(double seconds) {
  return std::ranges::lower_bound(kBounds, seconds) - kBounds.begin();
}

}  // namespace feedline::client
