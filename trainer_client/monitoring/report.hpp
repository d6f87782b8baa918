#pragma once

#include <deque>
#include <string>

#include "trainer_client/monitoring/meters.hpp"
#include "trainer_client/settings/settings.hpp"

namespace feedline::client {

// What a loader's batches come from.
struct Workload {
  bool is_native = false;  // No code of the user's makes them.
  bool is_stream = false;
  std::string slowest_stage = {};  // The worker stage that the trainer mostly waits for, if any.
};

// What limits a loader and what to change, in words. `executors` is how many it has just now.
std::string write_report(const Meters& meters, const std::deque<TaskCost>& recent,
                         const Settings& settings, std::uint64_t executors,
                         const Workload& workload);

}  // namespace feedline::client
