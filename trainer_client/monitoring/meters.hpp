#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "actors/protocol/metric_value.hpp"
#include "trainer_client/core/client_core.hpp"
#include "trainer_client/monitoring/histogram.hpp"

namespace feedline::client {

// What one task cost its executor.
struct TaskCost {
  static TaskCost of(const protocol::Outcome& native);

  std::uint32_t batches = 0;
  std::uint64_t samples = 0;
  std::uint64_t bytes = 0;
  double seconds = 0;
  double transfer_seconds = 0;  // The part of them spent stacking and packing.
  std::vector<float> sample_seconds = {};
  double slowest_seconds = 0;
  std::string slowest_sample = {};
  protocol::FileWork files = {};
  bool is_first = false;  // An executor's first task also pays for what is set up lazily.
};

// What executors have asked of remote stores, and of the cache of those on disk.
template <class Count>
struct StorageWork {
  Count bytes = 0;
  Count requests = 0;
  Count retries = 0;
  Count cache_hits = 0;
  Count cache_misses = 0;
};

// One loader's running totals. Its iterators add to them, and any thread may read them.
struct Meters {
  void count(const TaskCost& cost);
  void count_storage(const StorageWork<std::uint64_t>& work);

  protocol::MetricValues metrics(QueueDepths depths, std::uint64_t executors) const;

  std::atomic<std::int64_t> staged = 0;
  std::atomic<std::uint64_t> samples = 0;
  std::atomic<std::uint64_t> batches = 0;
  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> sample_errors = 0;
  std::atomic<std::uint64_t> skipped_samples = 0;
  std::atomic<std::uint64_t> largest_batch_bytes = 0;
  std::atomic<double> wait_seconds = 0;
  std::atomic<double> first_wait_seconds = 0;  // The part of that before the first batch.
  std::atomic<double> trainer_seconds = 0;     // Between the batches of an epoch.

  // Executors' time, on the batches delivered.
  Histogram batch_seconds;
  Histogram sample_seconds;
  std::atomic<double> read_seconds = 0;
  std::atomic<std::uint64_t> cache_hits = 0;
  std::atomic<std::uint64_t> cache_misses = 0;
  std::atomic<std::uint64_t> cache_bytes = 0;  // The most that any host has reported.
  StorageWork<std::atomic<std::uint64_t>> storage;
};

}  // namespace feedline::client
