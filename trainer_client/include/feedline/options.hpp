#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "feedline/error.hpp"

namespace feedline {

// This process's place among those that share out each epoch.
struct Shard {
  // From the variables of torchrun, Slurm or MPI; the only rank if there are none.
  FEEDLINE_API static Shard detect();

  std::int64_t rank = 0;
  std::int64_t world_size = 1;
};

// When the samples do not divide among the ranks: repeat the epoch's first ones, leave out its last
// ones, or give each sample once and some ranks one sample more.
enum class Uneven : std::uint8_t { kPad, kDrop, kExact };

// For a sample that cannot be loaded: throw SampleError, leave it out, or take another.
enum class OnError : std::uint8_t { kRaise, kSkip, kReplace };

// These mean what the Python loader's arguments do; see docs/reference.md.
struct LoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  std::uint64_t seed = 0;
  bool drop_last = false;
  std::optional<std::int64_t> num_workers = {};
  Shard shard = {};
  Uneven uneven = Uneven::kPad;
  std::string device = "cpu";  // Or "cuda", or "cuda:N".
  std::optional<std::int64_t> prefetch_bytes = {};
  OnError on_error = OnError::kRaise;
  std::string metrics_port = {};              // "PORT" or "HOST:PORT".
  std::optional<double> sample_timeout = {};  // In seconds.
  std::string broker = {};                    // "tcp://HOST:PORT".
};

}  // namespace feedline
