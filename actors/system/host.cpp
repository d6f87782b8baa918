#include "actors/system/host.hpp"

#include <dlfcn.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>

#include "actors/system/affinity.hpp"
#include "actors/system/descriptor.hpp"

namespace feedline::sys {
namespace {

namespace fs = std::filesystem;

// Kubernetes writes a container's CPU request as 1,024 shares for each CPU. For cgroup version 2,
// runtimes map the shares from 2 to 262,144 onto weights from 1 to 10,000. Newer ones use a curve
// instead, which this reads as up to 2.5 times the request. Outside a pod, neither counts CPUs.
std::optional<unsigned> requested_cpus(const fs::path& group, bool is_in_kubepods) {
  double shares = 0;
  if (is_in_kubepods) std::ifstream(group / "cpu.shares") >> shares;
  if (double weight = 0; (is_in_kubepods || std::getenv("KUBERNETES_SERVICE_HOST") != nullptr) &&
                         std::ifstream(group / "cpu.weight") >> weight) {
    shares = 2 + (weight - 1) * 262'142 / 9'999;
  }
  if (shares <= 2) return std::nullopt;  // The least, which a container with no request has.
  return static_cast<unsigned>(std::ceil(shares / 1024));
}

// A container sees its own group at the top, or below its pod's. It may have made more within it.
fs::path containers_group(const fs::path& top, const fs::path& path) {
  fs::path group = top;
  bool is_pods = false;
  for (const fs::path& part : path.relative_path()) {
    group /= part;
    if (std::error_code ignored; is_pods) return fs::exists(group, ignored) ? group : top;
    is_pods = part.native().starts_with("pod") || part.native().find("-pod") != std::string::npos;
  }
  return top;
}

void keep_least(std::optional<unsigned>& least, unsigned value) {
  least = std::min(least.value_or(value), value);
}

// Limits that are absent, "max" or negative leave both as they are.
void apply_quotas(const fs::path& group, std::optional<unsigned>& cpus,
                  std::uint64_t& memory_bytes) {
  double quota = 0;
  double period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota > 0 && period > 0) keep_least(cpus, static_cast<unsigned>(std::ceil(quota / period)));
  for (const char* const file : {"memory.max", "memory.limit_in_bytes"}) {
    if (std::uint64_t limit = 0; std::ifstream(group / file) >> limit) {
      memory_bytes = std::min(memory_bytes, limit);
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
  auto memory_bytes =
      static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  std::optional<unsigned> quota;
  std::optional<unsigned> request;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    fs::path group = root / "sys/fs/cgroup" / controllers;
    const fs::path own = containers_group(group, path);
    apply_quotas(group, quota, memory_bytes);
    for (const fs::path& part : fs::path(path).relative_path()) {
      apply_quotas(group /= part, quota, memory_bytes);
    }
    if (const auto cpus = requested_cpus(own, path.find("kubepods") != std::string::npos)) {
      keep_least(request, *cpus);
    }
  }
  const unsigned most = quota.value_or(request.value_or(std::numeric_limits<unsigned>::max()));
  const unsigned cpus = std::clamp(CpuSet::of_job().size(), 1U, most);
  return {cpus, std::clamp(CpuSet::of_thread(::getppid()).size(), cpus, most), memory_bytes};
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
