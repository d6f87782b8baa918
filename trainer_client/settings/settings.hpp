#pragma once

#include <optional>

#include "actors/runtime/metrics_endpoint.hpp"
#include "actors/runtime/pool_key.hpp"
#include "feedline/options.hpp"
#include "trainer_client/core/index_sequence.hpp"

namespace feedline::client {

// A pool that `feedline broker` runs.
struct SharedPool {
  std::string broker;
  runtime::PoolKey key;
};

using PoolChoice = std::optional<SharedPool>;  // Empty for the process's private pool.

// A loader's options, checked, with every default filled in.
struct Settings {
  static constexpr std::int64_t kMaxExecutors = 1024;

  // Throws std::invalid_argument, or Error for want of a key.
  Settings(const LoaderOptions& options, std::uint64_t dataset_size);

  // The most tasks that one worker may run at once. A shared pool's workers decide for themselves.
  std::uint32_t executors_per_worker() const { return pool ? kMaxExecutors : executors; }

  IndexSequence order;
  std::uint32_t cpus = 1;       // This rank's share.
  std::uint32_t executors = 0;  // With none, batches are made on the training thread.
  std::uint64_t prefetch_bytes = 0;
  std::uint64_t memory_bytes = 0;     // This rank's share.
  double sample_timeout_seconds = 0;  // 0 for none.
  protocol::OnError on_error;
  std::optional<int> cuda_device;
  std::optional<runtime::MetricsAddress> metrics;
  PoolChoice pool;
};

}  // namespace feedline::client
