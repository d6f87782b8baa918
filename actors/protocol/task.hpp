#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/protocol/failed_samples.hpp"
#include "actors/protocol/limits.hpp"
#include "actors/protocol/random.hpp"
#include "actors/protocol/tensor.hpp"

namespace feedline::protocol {

using JobId = std::uint64_t;        // Random, so that clients need no agreement.
using Incarnation = std::uint64_t;  // Random; one life of a client or worker.

inline constexpr Incarnation kAnyWorker = 0;

// A task, or the loading of a job, that has lost this many workers is a suspect. It then runs only
// in a trial: alone on its worker, which tells the client of each step before it is taken.
inline constexpr std::uint32_t kLossesBeforeTrial = 2;

// Shared memory, or a socket, that travels beside a message. Cores hold it and pass it on unread.
class Memory {
 public:
  virtual ~Memory() = default;
};
using Attachment = std::shared_ptr<Memory>;

// Names a task for good. No key is issued twice, so a stale result can never pass for a fresh one.
struct TaskKey {
  JobId job = 0;
  std::uint64_t iterator = 0;
  std::uint64_t number = 0;  // Counts from 0 in each iterator.
  FEEDLINE_FIELDS(job, iterator, number)

  auto operator<=>(const TaskKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Stands for the loading of a job, in a trial. Iterators count from 1.
inline TaskKey loading_of(JobId job) { return {job, 0, 0}; }
inline bool is_loading(const TaskKey& key) { return key == loading_of(key.job); }

// A native job's task is one batch. Its n-th sample has the position `first_position + n *
// position_stride` in the epoch, and that position, not the batch or the rank, decides the sample's
// random draws. A Python job's task is all in `payload`, which only its executors read.
// It may have an input too, such as a batch for a later stage, which the broker never sees.
struct Task {
  TaskKey key;
  std::vector<std::uint64_t> indices;
  std::uint64_t seed = 0;
  std::uint64_t first_position = 0;
  std::uint64_t position_stride = 1;
  std::string payload = {};
  std::uint32_t batches = 1;
  bool in_lane = false;  // Its iterator has an executor to itself, which runs all of its tasks.
  Incarnation worker = kAnyWorker;  // The one that has that executor, or is to start it.
  std::uint64_t input_bytes = 0;
  Attachment input = {};           // The client's, and a worker's once it has asked for it.
  std::uint32_t lost_workers = 0;  // Those that had it when they were lost, whatever the cause.
  FEEDLINE_FIELDS(key, indices, seed, first_position, position_stride, payload, batches, in_lane,
                  worker, input_bytes, lost_workers)

  std::uint64_t sample_seed(std::uint64_t n) const {
    return derive_seed(seed, first_position + n * position_stride);
  }
};

// What it took to get decoded images.
struct FileWork {
  double read_seconds = 0;  // Waiting for files.
  std::uint64_t cache_hits = 0;
  std::uint64_t cache_misses = 0;
  std::uint64_t cache_bytes = 0;  // In use afterwards.
  std::uint64_t stamps = 0;       // The sum of the files' fingerprints, as they were read.
  FEEDLINE_FIELDS(read_seconds, cache_hits, cache_misses, cache_bytes, stamps)
};

// What came of a task, apart from the tensors' bytes.
struct Outcome {
  std::optional<Failure> error;  // When set, there is no batch.
  // A native batch's images and labels. A Python task's are all that it wrote, as bytes, and then
  // those of its arrays that have a lookup.
  std::vector<TensorInfo> tensors;
  std::uint64_t samples = 0;
  std::uint64_t bytes = 0;
  Losses losses;
  double busy_seconds = 0;
  FileWork files = {};
  bool executor_spent = false;  // It asks to be replaced.
  std::vector<float> sample_seconds = {};
  // The worker's number for the executor, if that began with a lane's first task, and else 0.
  std::uint64_t lane_opener = 0;
  std::uint64_t slowest_index = 0;  // Of a native task's samples.
  FEEDLINE_FIELDS(error, tensors, samples, bytes, losses, busy_seconds, files, executor_spent,
                  sample_seconds, lane_opener, slowest_index)
};

}  // namespace feedline::protocol
