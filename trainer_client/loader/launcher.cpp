#include "trainer_client/loader/launcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <stdexcept>

namespace feedline::client {
namespace {

struct Variables {
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_ranks;
  const char* cpus = nullptr;
};

// Later ones override earlier ones, since srun often starts mpirun or torchrun. Slurm's STEP
// variables are set by srun alone, whereas a batch script that starts one process also sees
// SLURM_NTASKS.
constexpr auto kLaunchers = std::to_array<Variables>({
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
     "SLURM_CPUS_PER_TASK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
});

// The leading number, since Slurm writes counts such as "4(x2),3".
std::optional<std::int64_t> read_number(const char* name) {
  const char* const value = name != nullptr ? std::getenv(name) : nullptr;
  const std::string_view text = value != nullptr ? value : "";
  if (text.empty()) return std::nullopt;
  std::int32_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) {
    throw std::invalid_argument(
        fmt::format("the variable {} must be a number, got {:?}", name, text));
  }
  return number >= 0 ? std::optional(number) : std::nullopt;  // Scripts set -1 to mean "none".
}

}  // namespace

Launch Launch::detect() {
  Launch launch;
  // Scripts often copy only the rank and world size into torch's variables, so the local ones are
  // taken separately.
  for (const Variables& names : kLaunchers) {
    const auto rank = read_number(names.rank);
    const auto world_size = read_number(names.world_size);
    if (rank && world_size) {
      launch.rank = *rank;
      launch.world_size = *world_size;
    }
    launch.local_rank = read_number(names.local_rank).value_or(launch.local_rank);
    if (const auto local_ranks = read_number(names.local_ranks)) {
      launch.local_ranks = std::max<std::int64_t>(*local_ranks, 1);
      launch.cpus = read_number(names.cpus);
    }
  }
  return launch;
}

}  // namespace feedline::client
