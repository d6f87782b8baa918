#pragma once

#include <cstdint>

#include "actors/protocol/events.hpp"

namespace feedline::worker {

// A worker's running totals.
struct Meters {
  struct Load {
    std::size_t executors = 0;
    std::size_t running = 0;
    std::size_t queued = 0;
  };

  void pass_time(protocol::Time elapsed, const Load& load);
  protocol::MetricValues metrics(const Load& load) const;

  protocol::Time uptime{};
  protocol::Time worked{};
  protocol::Time waited{};
  std::uint64_t batches = 0;
  std::uint64_t bytes = 0;
  std::uint64_t deaths = 0;
  std::uint64_t retries = 0;
  std::uint64_t memory_bytes = 0;
};

}  // namespace feedline::worker
