#include "actors/system/affinity.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace feedline::sys {
namespace {

namespace fs = std::filesystem;

bool is_binding_wanted() {
  return std::ranges::any_of(kBindingVariables, [](std::string_view name) {
    const char* const value = std::getenv(name.data());
    return value != nullptr && std::string_view(value) != "false";
  });
}

// Wheels each bring their own, and only the first to be loaded has seen all of the CPUs.
std::vector<std::string> loaded_openmp_libraries() {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
        const std::string name = fs::path(library->dlpi_name).filename();
        if (name.starts_with("libgomp") || name.starts_with("libomp") ||
            name.starts_with("libiomp")) {
          static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        }
        return 0;
      },
      &paths);
  return paths;
}

}  // namespace

CpuSet CpuSet::of_thread(pid_t thread) {
  CpuSet cpus;
  ::sched_getaffinity(thread, sizeof cpus.bits_, cpus.bits_.data());
  return cpus;
}

CpuSet CpuSet::of_job() {
  CpuSet cpus = of_thread(0);
  if (!is_binding_wanted()) return cpus;
  for (const std::string& library : loaded_openmp_libraries()) {
    cpus.add_openmp_places(library.c_str());
  }
  // The places may leave out CPUs that a thread from before the binding still has.
  std::error_code ignored;
  for (const auto& thread : fs::directory_iterator("/proc/self/task", ignored)) {
    cpus.add(of_thread(std::stoi(thread.path().filename())));
  }
  return cpus;
}

unsigned CpuSet::size() const { return CPU_COUNT_S(sizeof bits_, bits_.data()); }

// Setting what it has already would keep the thread from CPUs that its cgroup is given later.
void CpuSet::give_to_this_thread() const {
  if (!CPU_EQUAL_S(sizeof bits_, bits_.data(), of_thread(0).bits_.data())) {
    ::sched_setaffinity(0, sizeof bits_, bits_.data());
  }
}

void CpuSet::add(const CpuSet& others) {
  CPU_OR_S(sizeof bits_, bits_.data(), bits_.data(), others.bits_.data());
}

void CpuSet::add_openmp_places(const char* library) {
  void* const openmp = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (openmp == nullptr) return;
  const auto places = reinterpret_cast<int (*)()>(::dlsym(openmp, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(::dlsym(openmp, "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(::dlsym(openmp, "omp_get_place_proc_ids"));
  const int count = places != nullptr && size_of != nullptr && list != nullptr ? places() : 0;
  for (int place = 0; place < count; ++place) {
    std::vector<int> cpus(size_of(place));
    list(place, cpus.data());
    for (const int cpu : cpus) CPU_SET_S(cpu, sizeof bits_, bits_.data());
  }
  ::dlclose(openmp);
}

}  // namespace feedline::sys
