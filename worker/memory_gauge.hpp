#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>

#include "actors/protocol/events.hpp"

namespace feedline::worker {

// Sums the PSS of some processes, so that the pages which forks share count once.
//
// The kernel walks a process's page tables to give it. So one call measures at most one process,
// and the longer that takes, the longer its figure stands.
class MemoryGauge {
 public:
  std::uint64_t bytes(const std::set<pid_t>& processes);

 private:
  struct Measurement {
    std::uint64_t bytes = 0;
    protocol::Time expiry{};
  };

  static Measurement measure(pid_t process);

  std::map<pid_t, Measurement> measurements_;
};

}  // namespace feedline::worker
