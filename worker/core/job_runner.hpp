#pragma once

#include <deque>
#include <map>
#include <optional>

#include "actors/protocol/events.hpp"
#include "worker/core/slot_pool.hpp"

namespace feedline::worker {

// The numbers that a worker's jobs share.
struct Counters {
  protocol::LinkId last_link = protocol::kNoLink;
  protocol::SlotId last_slot = protocol::kNoSlot;
};

// One job on one worker: its queue, its executors and its slots.
class JobRunner {
 public:
  // A task's executor may die this many times before a sample, or the whole task, is given up.
  static constexpr int kMaxDeaths = 3;

  JobRunner(protocol::OpenJob job, protocol::LinkId client);

  protocol::LinkId client() const { return client_; }
  protocol::Offer offer() const { return {job_.job, job_.executors}; }
  bool has_executor(protocol::LinkId link) const { return executors_.contains(link); }
  std::size_t running() const { return running_; }
  std::size_t queued() const { return queue_.size(); }
  SlotPool& slots() { return slots_; }

  void accept(protocol::Lease lease);
  void revoke(const protocol::TaskKey& key);

  // The leases' broker has gone. Running tasks go on, since their results do not pass through it.
  void void_leases();

  bool can_start() const { return !queue_.empty() && running_ < job_.executors; }

  // Of the jobs that can start, the lowest claim goes first: fewest running, then oldest lease.
  auto claim() const { return std::pair(running_, queue_.front().lease); }
  void start_next(Counters& counters, protocol::Effects& out);

  // Whether `result` is a possible answer to what the executor was asked.
  bool expects(protocol::LinkId executor, const protocol::Result& result) const;

  // Each returns the lease that has thereby finished, or 0.
  protocol::LeaseId deliver(protocol::LinkId executor, protocol::Result result,
                            protocol::Effects& out);
  protocol::LeaseId bury(const protocol::LinkDown& death, protocol::Effects& out);

  void close(protocol::Effects& out);

 private:
  struct Attempt {
    protocol::LeaseId lease = 0;
    protocol::Run run;
    int deaths = 0;
    std::optional<std::uint64_t> suspect = {};  // The sample at the last death.
  };

  protocol::LinkId idle_executor(Counters& counters, protocol::Effects& out);

  protocol::OpenJob job_;
  protocol::LinkId client_;
  std::deque<Attempt> queue_;
  std::map<protocol::LinkId, std::optional<Attempt>> executors_;
  std::size_t running_ = 0;
  SlotPool slots_;
};

}  // namespace feedline::worker
