#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>

#include "actors/protocol/metric_value.hpp"

namespace feedline::client {

// Of durations. Any thread may add to it or read it, with no lock.
class Histogram {
 public:
  void add(double seconds, std::uint64_t times = 1);
  void add_each(std::span<const float> durations);

  double sum() const { return sum_; }
  protocol::MetricValue reading(std::string name, std::string help) const;

 private:
  static constexpr std::array kBounds{1e-5, 1e-4,  2.5e-4, 5e-4, 0.001, 0.0025, 0.005,
                                      0.01, 0.025, 0.05,   0.1,  0.25,  0.5,    1.0,
                                      2.5,  5.0,   10.0,   30.0, 100.0};

  static std::size_t bucket_of(double seconds);

  std::array<std::atomic<std::uint64_t>, kBounds.size() + 1> counts_{};
  std::atomic<double> sum_ = 0;
};

}  // namespace feedline::client
