#pragma once

#include <map>
#include <utility>

#include "actors/protocol/events.hpp"

namespace feedline::worker {

// The executors that have been dismissed and have yet to exit. They may outlast their job, and are
// killed after kGraceTicks.
class DismissedExecutors {
 public:
  bool empty() const { return leaving_.empty(); }
  bool has(protocol::LinkId executor) const { return leaving_.contains(executor); }

  // `status` is sent once it has exited, unless it has no pid, since the client was never told it.
  void dismiss(protocol::LinkId executor, protocol::LinkId client, protocol::ExecutorStatus status,
               protocol::Effects& out);

  // Only what it prints is still wanted.
  void hear(protocol::LinkId executor, protocol::Message& message, protocol::Effects& out) const;
  void handle_exit(protocol::LinkId executor, protocol::Effects& out);
  void tick(protocol::Effects& out);

  // Answers now, or when the last of the job's has gone.
  void answer(protocol::LinkId client, const protocol::WatchExits& request, protocol::Effects& out);

 private:
  using Owner = std::pair<protocol::LinkId, protocol::JobId>;  // A client and its job.

  struct Dismissed {
    protocol::LinkId client = protocol::kNoLink;
    protocol::ExecutorStatus status;
    int ticks = 0;
  };

  void answer_if_gone(Owner owner, protocol::Effects& out);

  std::map<protocol::LinkId, Dismissed> leaving_;
  std::map<Owner, std::uint64_t> asked_;  // The newest serial that has no answer.
};

}  // namespace feedline::worker
