#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "actors/system/descriptor.hpp"

namespace feedline::sys {

// A child finds the descriptors that it was given at this number and the following ones.
inline constexpr int kFirstInheritedFd = 3;

// A child process, exec'd and never merely forked. It has a session of its own, which spares it the
// terminal's Ctrl-C, and default signal handling; it inherits only stdout, stderr and `inherited`.
class Process {
 public:
  Process(const std::filesystem::path& program, std::vector<std::string> arguments,
          const std::vector<int>& inherited);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Kills the child, and reaps it unless the kernel holds it for long (on a dead NFS mount, say).
  ~Process();

  // Readable once the child has ended.
  int fd() const { return handle_.get(); }

  void signal(int number) const;
  bool ends_within(std::chrono::milliseconds timeout) const;

  // Says how a child that has ended did so: "was killed by SIGSEGV", "exited with status 1".
  std::string reap();

 private:
  pid_t pid_ = 0;  // 0 once reaped.
  Descriptor handle_;
};

// Readable once the process `parent` has ended. Throws if it is no longer this process's parent.
// Unlike PR_SET_PDEATHSIG this outlives the thread that spawned us, and unlike a pipe it is not
// held open by the parent's forked children.
Descriptor watch_parent(pid_t parent);

}  // namespace feedline::sys
