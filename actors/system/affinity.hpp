#pragma once

#include <sched.h>
#include <sys/types.h>

#include <array>
#include <string_view>

// OpenMP can be told to bind each of its threads to a core. It then binds the main thread too, and
// every thread and process that this starts inherits that one core.
namespace feedline::sys {

inline constexpr auto kBindingVariables = std::to_array<std::string_view>(
    {"GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OMP_PLACES", "OMP_PROC_BIND"});

class CpuSet {
 public:
  // Empty for a thread that has gone. 0 is the calling thread.
  static CpuSet of_thread(pid_t thread);

  // The calling thread's, and those that OpenMP has taken from it.
  static CpuSet of_job();

  unsigned size() const;
  void give_to_this_thread() const;

 private:
  void add(const CpuSet& others);
  void add_openmp_places(const char* library);

  std::array<cpu_set_t, 8> bits_{};  // Room for 8,192 CPUs.
};

// While it lives, this thread has all of the job's CPUs, and so does whatever the thread starts.
class OnAllCpus {
 public:
  OnAllCpus() { CpuSet::of_job().give_to_this_thread(); }
  OnAllCpus(const OnAllCpus&) = delete;
  OnAllCpus& operator=(const OnAllCpus&) = delete;
  ~OnAllCpus() { before_.give_to_this_thread(); }

 private:
  CpuSet before_ = CpuSet::of_thread(0);
};

}  // namespace feedline::sys
