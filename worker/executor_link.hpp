#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <set>

#include "actors/runtime/network.hpp"
#include "worker/memory_gauge.hpp"
#include "worker/orphan_groups.hpp"

namespace feedline::worker {

// Lets the core dial kExecutorEndpoint, which starts a process with a socket and a progress cell.
// Every such process is the worker's own child, even one that a template forked, so the worker
// learns how each one ends, and a template's death costs nothing that it has forked.
class ExecutorTransport {
 public:
  // What a shared pool's worker runs in place of a job's interpreter. It may be empty.
  using OwnPython = std::optional<std::vector<std::string>>;

  // `native_program` runs the jobs that name no interpreter.
  ExecutorTransport(std::filesystem::path native_program, OwnPython python);

  // Waits a moment for closed links' processes, so it must outlive the network.
  ~ExecutorTransport();

  // Serves for as long as the result lives, and keeps telling how much memory the processes take.
  [[nodiscard]] runtime::EventLoop::Registration add_to(
      runtime::Network& network, std::function<void(std::uint64_t bytes)> tell_memory);

 private:
  protocol::Interpreter choose(protocol::Interpreter wanted) const;
  void enter_directory() const;

  std::filesystem::path native_program_;
  OwnPython python_;
  std::set<pid_t> watched_;  // Children that a link will reap.
  OrphanGroups orphans_;
  bool can_adopt_;
  MemoryGauge memory_;
};

}  // namespace feedline::worker
