#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

#include "actors/protocol/reading.hpp"
#include "trainer_client/core/client_core.hpp"
#include "trainer_client/loader/histogram.hpp"
#include "trainer_client/loader/settings.hpp"

namespace feedline::client {

// One loader's running totals. Its iterators add to them, and any thread may read them.
struct Meters {
  // What one task cost its executor, and the bytes of all its batches.
  void count_work(std::uint32_t task_batches, std::uint64_t task_bytes, double seconds,
                  std::span<const float> each_sample);
  void count_files(const protocol::FileWork& work);
  void count_losses(std::uint64_t count);

  protocol::Readings readings(QueueDepths depths, std::int64_t staged,
                              std::uint64_t executors) const;

  // What limits the loader, and what to change. `diagnosis` says so if it is the executors' work.
  std::string report(const Settings& settings, std::uint64_t executors,
                     const std::string& diagnosis) const;

  // The diagnosis for a native job.
  std::string diagnose_decoding(const Settings& settings) const;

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
};

}  // namespace feedline::client
