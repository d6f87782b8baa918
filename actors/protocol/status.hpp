#pragma once

#include <cstdint>
#include <string>

#include "actors/protocol/fields.hpp"

// What a broker tells `feedline status`.
namespace feedline::protocol {

struct WorkerStatus {
  std::uint64_t incarnation = 0;
  std::string name;
  std::string endpoint;
  std::uint32_t executors = 0;
  bool is_draining = false;
  std::uint64_t leases = 0;
  std::uint64_t batches = 0;  // Finished, under this broker.
  FEEDLINE_FIELDS(incarnation, name, endpoint, executors, is_draining, leases, batches)
};

struct JobStatus {
  std::uint64_t job = 0;
  std::string trainer;  // Empty until it has submitted a task.
  std::uint64_t workers = 0;
  std::uint64_t pending = 0;
  std::uint64_t leases = 0;
  std::uint64_t batches = 0;
  FEEDLINE_FIELDS(job, trainer, workers, pending, leases, batches)
};

}  // namespace feedline::protocol
