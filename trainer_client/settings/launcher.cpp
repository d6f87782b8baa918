#include "trainer_client/settings/launcher.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "actors/system/descriptor.hpp"

namespace feedline::client {
namespace {

struct Variables {
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_ranks;
  const char* cpus = nullptr;
};

// Slurm's STEP variables are set by srun alone, whereas a batch script that starts one process also
// sees SLURM_NTASKS.
constexpr Variables kSlurm{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
                           "SLURM_STEP_TASKS_PER_NODE", "SLURM_CPUS_PER_TASK"};

// Later ones override earlier ones and Slurm, since srun often starts mpirun or torchrun.
constexpr auto kLaunchers = std::to_array<Variables>({
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE"},  // DeepSpeed's.
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
});

std::function<std::int64_t()> frameworks_world_size = [] { return 1; };

std::string_view read_text(const char* name) {
  const char* const value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr ? value : "";
}

// The leading number, since Slurm writes counts such as "4(x2),3".
std::optional<std::int64_t> leading_number(std::string_view text) {
  std::int32_t number = 0;
  const bool is_number = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return is_number ? std::optional(number) : std::nullopt;
}

std::optional<std::int64_t> read_number(const char* name) {
  const std::string_view text = read_text(name);
  if (text.empty()) return std::nullopt;
  const auto number = leading_number(text);
  if (!number) {
    throw std::invalid_argument(
        fmt::format("the variable {} must be a number, got {:?}", name, text));
  }
  return *number >= 0 ? number : std::nullopt;  // Scripts set -1 to mean "none".
}

// Under `srun -n8 --pty bash` the shell is the first of eight tasks, but a program that is typed at
// it runs alone. Such a program has the terminal, and a process group apart from the shell's.
bool is_typed_at_slurms_shell() {
  return !read_text("SLURM_PTY_PORT").empty() && ::getpgrp() != ::getsid(0) &&
         sys::Descriptor(::open("/dev/tty", O_RDONLY | O_CLOEXEC));
}

// Empty for a process that has ended or is hidden.
std::string read_proc(pid_t pid, const char* file) {
  std::ostringstream text;
  text << std::ifstream("/proc/" + std::to_string(pid) + "/" + file).rdbuf();
  return text.str();
}

// The line is "PID (NAME) STATE PARENT ...", and the name may hold any character.
std::optional<pid_t> parent_of(pid_t pid) {
  const std::string line = read_proc(pid, "stat");
  char state = 0;
  pid_t parent = 0;
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  return rest >> state >> parent ? std::optional(parent) : std::nullopt;
}

// As it was when the process started.
std::optional<std::string> variable_of(pid_t pid, std::string_view name) {
  const std::string prefix = std::string(name) + "=";
  std::istringstream entries(read_proc(pid, "environ"));
  for (std::string entry; std::getline(entries, entry, '\0');) {
    if (entry.starts_with(prefix)) return entry.substr(prefix.size());
  }
  return std::nullopt;
}

std::string command_without_digits(pid_t pid) {
  std::string command = read_proc(pid, "cmdline");
  std::erase_if(command, [](char letter) { return letter >= '0' && letter <= '9'; });
  return command;
}

// Ranks that one parent has started run one command, but for its numbers. Lightning's first rank is
// the parent of the others, and gives each its LOCAL_RANK.
void count_local_ranks(std::int64_t world_size, Launch& launch) {
  const pid_t self = ::getpid();
  const pid_t own_parent = ::getppid();
  const std::string command = command_without_digits(self);
  std::int64_t alike = 1;
  std::int64_t older = 0;
  std::int64_t highest = launch.local_rank;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto other =
        static_cast<pid_t>(leading_number(entry.path().filename().native()).value_or(0));
    if (other == 0 || other == self) continue;
    const std::optional<pid_t> parent = parent_of(other);
    if (parent != own_parent && parent != self) continue;
    if (parent == own_parent && command_without_digits(other) == command) {
      ++alike;
      older += other < self ? 1 : 0;
    }
    if (variable_of(other, "WORLD_SIZE") == read_text("WORLD_SIZE")) {
      const auto local_rank = leading_number(variable_of(other, "LOCAL_RANK").value_or(""));
      highest = std::max(highest, local_rank.value_or(0));
    }
  }
  const std::int64_t counted = std::min(std::max(alike, highest + 1), world_size);
  if (counted <= launch.local_ranks) return;
  launch.local_ranks = counted;
  launch.cpus.reset();  // They share what was allotted to one.
  if (launch.local_rank == 0 && !read_number("LOCAL_RANK")) launch.local_rank = older;
}

struct Announced {
  Launch launch;
  std::int64_t largest_world = 1;
  std::int64_t described_world = 1;  // That of the launcher which gave the local size.
};

Announced read_launchers(std::int64_t largest_world) {
  Launch launch;
  std::int64_t described_world = 1;
  // Scripts often copy only the rank and world size into torch's variables, so the local ones are
  // taken separately.
  const auto take = [&](const Variables& names) {
    const auto rank = read_number(names.rank);
    const auto world_size = read_number(names.world_size);
    largest_world = std::max(largest_world, world_size.value_or(1));
    if (rank && world_size) {
      launch.rank = *rank;
      launch.world_size = *world_size;
      launch.source = fmt::format("{} and {}", names.rank, names.world_size);
    }
    launch.local_rank = read_number(names.local_rank).value_or(launch.local_rank);
    if (const auto local_ranks = read_number(names.local_ranks)) {
      launch.local_ranks = std::max<std::int64_t>(*local_ranks, 1);
      launch.cpus = read_number(names.cpus);
      described_world = world_size.value_or(largest_world);
    }
  };
  if (!is_typed_at_slurms_shell()) take(kSlurm);
  std::ranges::for_each(kLaunchers, take);
  return {launch, largest_world, described_world};
}

}  // namespace

void Launch::ask_framework(std::function<std::int64_t()> world_size) {
  frameworks_world_size = std::move(world_size);
}

Launch Launch::from_variables() { return read_launchers(1).launch; }

Launch Launch::detect(std::int64_t least_world_size) {
  Announced told = read_launchers(std::max(least_world_size, frameworks_world_size()));
  // One of srun's tasks may itself have started ranks.
  if (told.largest_world > told.described_world) count_local_ranks(told.largest_world, told.launch);
  return told.launch;
}

}  // namespace feedline::client
