#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "actors/system/descriptor.hpp"
#include "actors/system/end_watch.hpp"

namespace feedline::sys {

// A child finds the descriptors that it was given at this number and the following ones.
inline constexpr int kFirstInheritedFd = 3;

// A child process, never a mere fork of this one. It has a session of its own, which spares it the
// terminal's Ctrl-C, and default signal handling; it inherits only stdout, stderr and `inherited`.
// It may use all of the job's CPUs.
// job_signals() stay blocked in it until it calls survive_job_signals().
class Process {
 public:
  // An empty `environment` means this process's own.
  Process(const std::filesystem::path& program, std::vector<std::string> arguments,
          const std::vector<int>& inherited, std::vector<std::string> environment = {});

  // One that fork_for_parent() has made this process's child.
  explicit Process(pid_t adopted);

  // Kills the child, and reaps it unless the kernel holds it for long (on a dead NFS mount, say).
  ~Process();

  // Readable once the child has ended.
  int fd() const { return handle_.get(); }

  pid_t pid() const { return pid_; }

  void signal(int number) const;

  // Kills the child and whatever it has started.
  void kill_group() const;

  // Leaves the child to reap_strays().
  void disown() { pid_ = 0; }
  bool ends_within(std::chrono::milliseconds timeout) const;

  // Says how a child that has ended did so: "was killed by SIGSEGV", "exited with status 1".
  std::string reap();

 private:
  pid_t pid_ = 0;  // 0 once reaped.
  Descriptor handle_;
};

// Makes this process the parent of its orphaned descendants, which it must then reap. False where
// that cannot be done, as under older builds of gVisor.
bool adopt_orphans();

// Reaps children that have ended, until it meets one of `owned`. False if there is no child left.
bool reap_strays(const std::set<pid_t>& owned);

// Forks this single-threaded process by way of `fork`, into a child of its own parent, which must
// have called adopt_orphans(). True in the new process, which has a session of its own.
bool fork_for_parent(const std::function<pid_t()>& fork);

}  // namespace feedline::sys
