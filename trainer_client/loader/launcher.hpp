#pragma once

#include <cstdint>
#include <optional>

namespace feedline::client {

// What torchrun, Slurm's srun, Open MPI or MPICH has told this process through its environment.
struct Launch {
  // Throws std::invalid_argument for a variable that is not a number.
  static Launch detect();

  std::int64_t rank = 0;
  std::int64_t world_size = 1;
  std::int64_t local_rank = 0;
  std::int64_t local_ranks = 1;
  std::optional<std::int64_t> cpus = {};  // If the launcher has allotted each rank its own.
};

}  // namespace feedline::client
