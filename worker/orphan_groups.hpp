#pragma once

#include <sys/types.h>

#include <map>
#include <optional>

#include "actors/protocol/events.hpp"

namespace feedline::worker {

// The process groups of executors that have exited when dismissed. What a dataset has started there
// may still be writing, so it runs on, though not beyond the worker.
class OrphanGroups {
 public:
  // With a `limit`, each is killed after that long.
  explicit OrphanGroups(std::optional<protocol::Time> limit) : limit_(limit) {}
  OrphanGroups(const OrphanGroups&) = delete;
  OrphanGroups& operator=(const OrphanGroups&) = delete;
  ~OrphanGroups() { kill_all(); }

  // Its leader has just been reaped.
  void add(pid_t group);

  // To be called after each reaping of strays, since an empty group's id may be used again.
  void check();
  void kill_all();

 private:
  std::optional<protocol::Time> limit_;
  std::map<pid_t, protocol::Time> since_;
};

}  // namespace feedline::worker
