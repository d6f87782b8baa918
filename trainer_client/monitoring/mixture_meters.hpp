#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "actors/protocol/metric_value.hpp"

namespace feedline::client {

// What a loader has delivered of each of a mixture's parts. Any thread may use it.
class MixtureMeters {
 public:
  // As a pass begins. `starts` cut the parts' joined samples, and each part has had so many `turns`
  // on all ranks together.
  void name(std::span<const std::string> names, std::span<const std::uint64_t> starts,
            std::span<const std::uint64_t> turns);

  // For each sample of a batch, its part and its turn there.
  void count(std::span<const std::int64_t> parts, std::span<const std::int64_t> turns);

  protocol::MetricValues metrics() const;

 private:
  struct Part {
    std::string name;
    std::uint64_t size = 0;
    std::uint64_t turns = 0;
    std::uint64_t samples = 0;
  };

  mutable std::mutex mutex_;
  std::vector<Part> parts_;
};

}  // namespace feedline::client
