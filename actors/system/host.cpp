#include "actors/system/host.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <stdexcept>
#include <string>

#include "actors/system/descriptor.hpp"

namespace feedline::sys {
namespace {

namespace fs = std::filesystem;

// 0 for a process that has gone.
unsigned affinity_size(pid_t pid) {
  std::array<cpu_set_t, 8> affinity{};  // Room for 8,192 CPUs.
  ::sched_getaffinity(pid, sizeof affinity, affinity.data());
  return CPU_COUNT_S(sizeof affinity, affinity.data());
}

// Limits that are absent, "max" or negative leave `resources` as it is.
void apply_quotas(const fs::path& group, Resources& resources) {
  double quota = 0;
  double period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota > 0 && period > 0) {
    const auto cpus = static_cast<unsigned>(std::ceil(quota / period));
    resources.cpus = std::min(resources.cpus, cpus);
    resources.launcher_cpus = std::min(resources.launcher_cpus, cpus);
  }
  for (const char* const file : {"memory.max", "memory.limit_in_bytes"}) {
    if (std::uint64_t limit = 0; std::ifstream(group / file) >> limit) {
      resources.memory_bytes = std::min(resources.memory_bytes, limit);
    }
  }
}

}  // namespace

protocol::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

std::uint64_t random_id() {
  std::uint64_t id = 0;
  checked(::getentropy(&id, sizeof id), "drawing a random number");
  return id;
}

std::string process_name() {
  utsname system{};
  checked(::uname(&system), "reading the host's name");
  return std::string(system.nodename) + "/" + std::to_string(::getpid());
}

fs::path companion_file(std::string_view name) {
  Dl_info library{};
  ::dladdr(reinterpret_cast<void*>(&companion_file), &library);
  return fs::weakly_canonical(library.dli_fname).parent_path() / "feedline-programs" / name;
}

Resources available_resources(const fs::path& root) {
  const unsigned cpus = std::max(affinity_size(0), 1U);
  Resources resources{
      cpus, std::max(cpus, affinity_size(::getppid())),
      static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE))};

  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    fs::path group = root / "sys/fs/cgroup" / controllers;
    apply_quotas(group, resources);
    for (const fs::path& part : fs::path(path).relative_path())
      apply_quotas(group /= part, resources);
  }
  return resources;
}

void require_memory_for_batch(std::uint64_t bytes) {
  static const std::uint64_t limit = available_resources().memory_bytes;
  if (bytes > limit) {
    throw std::runtime_error("a batch needs " + std::to_string(bytes) +
                             " bytes, and there are only " + std::to_string(limit) +
                             " bytes of memory");
  }
}

std::uint32_t thread_count() {
  return static_cast<std::uint32_t>(std::distance(fs::directory_iterator("/proc/self/task"), {}));
}

void raise_open_file_limit() {
  rlimit limit{};
  checked(::getrlimit(RLIMIT_NOFILE, &limit), "reading the limit on open files");
  limit.rlim_cur = limit.rlim_max;
  checked(::setrlimit(RLIMIT_NOFILE, &limit), "raising the limit on open files");
}

}  // namespace feedline::sys
