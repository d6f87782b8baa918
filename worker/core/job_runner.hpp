#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "actors/protocol/events.hpp"
#include "worker/core/dismissed_executors.hpp"
#include "worker/core/job_templates.hpp"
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

  // A task, or the job's loading, that has its client's permission for a trial.
  struct Suspect {
    protocol::TaskKey key;
    protocol::LeaseId lease = 0;
    std::uint32_t lost_workers = 0;
    bool is_retrial = false;
  };

  // `dismissed` takes the executors that it dismisses, and must outlive it.
  JobRunner(JobTemplates templates, protocol::LinkId client, bool is_remote,
            DismissedExecutors& dismissed);

  protocol::LinkId client() const { return client_; }
  protocol::Offer offer() const { return {job().job, job().executors}; }
  bool has_executor(protocol::LinkId link) const { return executors_.contains(link); }
  std::size_t limit() const { return job().executors; }
  std::size_t running() const { return running_; }
  std::size_t queued() const { return queue_.size(); }
  // For a remote client, which releases each slot as its bytes arrive.
  std::size_t undelivered() const { return queued() + running() + slots_.lent(); }
  SlotPool& slots() { return slots_; }
  JobTemplates& templates() { return templates_; }

  // True once, when a remote client's job is to fetch its parts.
  bool start_loading();

  // True once, when the job is to be offered. For a remote client that is after its parts have come
  // and its templates have started, so that no task waits here while other workers idle.
  bool become_ready(Counters& counters, protocol::Effects& out);
  bool is_offered() const { return is_offered_; }

  void accept(protocol::Lease lease, protocol::Effects& out);
  void take_input(protocol::Input input, protocol::Effects& out);
  void revoke(const protocol::TaskKey& key);

  // A suspect holds up the job's queue until it is freed, with or without a trial.
  void allow(protocol::AllowTrial terms);
  std::optional<Suspect> suspect() const;
  void free_suspect(bool is_on_trial);
  bool has_in_hand(const protocol::TaskKey& freed) const;

  // Whether it is running a task, or loading.
  bool is_busy() const;

  // The leases' broker has gone. Running tasks go on, since their results do not pass through it.
  void void_leases();

  // Starts the templates that the next task needs, or fails the queue if that cannot be done.
  void prepare(Counters& counters, protocol::Effects& out);
  bool can_start() const;

  // Of the jobs that can start, the lowest claim goes first: fewest running, then oldest lease.
  auto claim() const { return std::pair(running_, queue_.front().lease); }
  void start_next(Counters& counters, protocol::Effects& out);

  // Whether `result` is a possible answer to what the executor was asked.
  bool expects(protocol::LinkId executor, const protocol::Result& result) const;

  // Gives the task's number of batches.
  std::uint32_t deliver(protocol::LinkId executor, protocol::Result result, protocol::Effects& out);

  void note_pid(protocol::LinkId executor, std::uint64_t pid, protocol::Effects& out);

  // True if the executor's task is to be run again.
  bool handle_death(const protocol::LinkDown& death, protocol::Effects& out);
  void close_lane(std::uint64_t iterator, protocol::Effects& out);

  // As WatchExits asks.
  void wind_down(std::uint64_t last_iterator, protocol::Effects& out);
  void dismiss_idle(bool spares_lanes, protocol::Effects& out);

  // The leases that have finished since the last call.
  std::vector<protocol::LeaseId> take_finished() { return std::exchange(finished_, {}); }

  // Asks the process that holds the task up, whose answer goes to report().
  void inspect(const protocol::Inspect& request, protocol::Effects& out) const;
  void report(protocol::LinkId process, protocol::Activity answer, protocol::Effects& out) const;

  void close(protocol::Effects& out);

 private:
  enum class Clearance : std::uint8_t { kFree, kAwaitsPermission, kAwaitsTrial, kAwaitsRetrial };

  struct Attempt {
    protocol::LeaseId lease = 0;
    protocol::Run run;
    Clearance clearance = Clearance::kFree;
    int deaths = 0;
    std::optional<std::uint64_t> suspect = {};  // The sample at the last death.
  };

  struct Executor {
    protocol::LinkId parent = protocol::kNoLink;
    std::optional<std::uint64_t> lane = {};  // The iterator that has it to itself.
    bool has_opened_lane = false;
    std::uint32_t executor_number = 0;
    std::optional<Attempt> attempt = {};
    std::uint64_t pid = 0;  // Once the client has been told it.
  };

  const protocol::OpenJob& job() const { return templates_.job(); }
  bool is_native() const { return job().interpreter.command.empty(); }
  bool has_room() const {
    return !queue_.empty() && queue_.front().clearance == Clearance::kFree &&
           running_ < job().executors;
  }
  bool lacks_parts() const;

  // The executor that the task must or can go to, or kNoLink if it needs a new one.
  protocol::LinkId executor_for(const protocol::Task& task) const;
  protocol::LinkId start_executor(const protocol::Task& task, Counters& counters,
                                  protocol::Effects& out);
  Executor remove(protocol::LinkId executor, protocol::Effects& out);
  void dismiss(protocol::LinkId executor, protocol::Effects& out);
  void drop_queued(std::uint64_t first_iterator, std::uint64_t last_iterator);
  protocol::ExecutorStatus status(const Executor& executor, bool is_alive) const;
  void retry(Attempt attempt, const protocol::LinkDown& death, protocol::Effects& out);
  void fail(const Attempt& attempt, std::string message, protocol::Effects& out);
  void finish(protocol::LeaseId lease);

  JobTemplates templates_;
  protocol::LinkId client_;
  bool is_remote_;
  DismissedExecutors* dismissed_;
  Clearance clearance_;  // Of its loading.
  bool has_started_loading_ = false;
  bool is_offered_ = false;
  std::uint64_t last_stopped_ = 0;        // Iterators up to this one have been wound down.
  std::set<std::uint64_t> closed_lanes_;  // The newest, whose leases may still be on their way.
  std::deque<Attempt> queue_;
  std::map<protocol::LinkId, Executor> executors_;
  std::size_t running_ = 0;
  SlotPool slots_;
  std::vector<protocol::LeaseId> finished_;
};

}  // namespace feedline::worker
