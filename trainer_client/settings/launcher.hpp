#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace feedline::client {

// This process's place among a job's ranks. Most launchers tell it through the environment; where
// one does not say how many ranks share the host, they are counted among its siblings and children.
struct Launch {
  // The job is known to have at least `least_world_size` ranks.
  // Throws std::invalid_argument for a variable that is not a number.
  static Launch detect(std::int64_t least_world_size = 1);

  // It counts nothing, and so is quick. The rank and the world size are those of detect().
  static Launch from_variables();

  // Gives detect() a way to learn the size of a job that has left no trace in the environment, such
  // as one that torch's mp.spawn has started. Call it before any loader is made.
  static void ask_framework(std::function<std::int64_t()> world_size);

  std::int64_t rank = 0;
  std::int64_t world_size = 1;
  std::string source = {};  // The variables that gave those two, if any did.
  std::int64_t local_rank = 0;
  std::int64_t local_ranks = 1;
  std::optional<std::int64_t> cpus = {};  // If the launcher has allotted each rank its own.
};

}  // namespace feedline::client
