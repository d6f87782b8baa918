#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "actors/protocol/events.hpp"

// What this process may ask of the machine that it runs on.
namespace feedline::sys {

protocol::Time now();

std::uint64_t random_id();

// "HOST/PID", by which people can find this process.
std::string process_name();

// One of the programs or modules that are installed beside feedline's library.
std::filesystem::path companion_file(std::string_view name);

struct Resources {
  // A rank that its launcher has bound to cores keeps them; ranks that share cores divide them.
  unsigned cpus_for_one_of(unsigned ranks) const {
    return std::clamp(launcher_cpus / ranks, 1U, cpus);
  }

  unsigned cpus = 1;
  unsigned launcher_cpus = 1;  // The parent process's, if it has more.
  std::uint64_t memory_bytes = 0;
};

// The CPU affinity and physical memory, cut down to the tightest quotas of this process's cgroups,
// version 1 or 2, and their ancestors. With no quota, a Kubernetes container's CPU request counts.
// /proc and /sys are looked for under `root`.
Resources available_resources(const std::filesystem::path& root = "/");

// Throws std::runtime_error for a batch that is larger than memory. The kernel would accept any
// size, and later kill some process for it.
void require_memory_for_batch(std::uint64_t bytes);

std::uint32_t thread_count();

void raise_open_file_limit();

}  // namespace feedline::sys
