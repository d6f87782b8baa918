#pragma once

#include <map>
#include <set>

#include "actors/protocol/events.hpp"

namespace feedline::broker {

// Decides which worker runs which task. Workers and clients are known by their links.
//
// A task is pending, then leased, then finished, and is forgotten only when its client settles it.
// Until then the loss of its worker makes it pending again, in its old place in the queue.
class Scheduler {
 public:
  // A worker holds this many leases for each executor, so the next task is there when one ends.
  static constexpr std::size_t kLeasesPerExecutor = 2;

  void add_worker(protocol::LinkId worker, protocol::Incarnation id, std::uint32_t executors);
  void drain(protocol::LinkId worker) { workers_.at(worker).credit.limit = 0; }
  // Unless it was told to stop, its tasks count it as lost.
  void remove_worker(protocol::LinkId worker, bool was_stopped, protocol::Effects& out);
  void offer(protocol::LinkId worker, const protocol::Offer& offer, protocol::Effects& out);
  void withdraw(protocol::LinkId worker, protocol::JobId job, protocol::Effects& out);
  void finish(protocol::LinkId worker, protocol::LeaseId lease, protocol::Effects& out);

  void submit(protocol::LinkId client, protocol::Task task, protocol::Effects& out);
  void settle(protocol::LinkId client, const std::vector<protocol::TaskKey>& keys,
              protocol::Effects& out);
  void remove_client(protocol::LinkId client, protocol::Effects& out);

  std::size_t pending_tasks() const { return pending_; }
  std::size_t leased_tasks() const { return leases_.size(); }
  std::uint64_t retried_tasks() const { return retried_; }
  std::uint64_t lost_workers() const { return lost_workers_; }  // That had a task.
  std::size_t jobs() const { return jobs_.size(); }
  std::size_t known_tasks() const { return tasks_.size(); }

  // Whether the peer has gone past a limit of limits.hpp.
  bool holds_too_much(protocol::LinkId peer) const;

  // These fill in the counts. Each job comes with the link of its client, or kNoLink.
  void describe(protocol::LinkId worker, protocol::WorkerStatus& status) const;
  std::vector<std::pair<protocol::LinkId, protocol::JobStatus>> describe_jobs() const;

 private:
  // How many unfinished leases something holds, and may hold.
  struct Credit {
    bool has_room() const { return used < limit; }

    std::size_t limit = 0;
    std::size_t used = 0;
  };

  struct Entry {
    protocol::Task task;
    protocol::LinkId client = protocol::kNoLink;
    std::uint64_t arrival = 0;
    protocol::LinkId worker = protocol::kNoLink;  // Set unless pending.
    protocol::LeaseId lease = 0;                  // Set while leased and unfinished.
  };

  struct Worker {
    protocol::Incarnation id = 0;
    Credit credit;
    std::set<protocol::JobId> jobs = {};
    std::uint64_t batches = 0;
  };

  struct Place {
    Credit credit;
    const Worker* worker = nullptr;
  };

  struct Job {
    // The oldest pending task that is for any worker or for this one, or null.
    Entry* next_for(protocol::Incarnation worker) const;

    // By the worker that a task is for, and then by arrival.
    std::map<std::pair<protocol::Incarnation, std::uint64_t>, Entry*> pending;
    std::map<protocol::LinkId, Place> offers;
    std::size_t leases = 0;
    protocol::LinkId client = protocol::kNoLink;
    std::uint64_t batches = 0;
  };

  // A client's unsettled tasks.
  struct ClientTasks {
    std::size_t tasks = 0;
    std::uint64_t bytes = 0;
  };

  void enqueue(Entry& entry);
  void dequeue(Job& job, const Entry& entry);
  void grant(Entry& entry, protocol::LinkId worker, protocol::Effects& out);
  void count_batches(const Entry& entry);
  void end_lease(Entry& entry);
  void serve_job(protocol::JobId id, protocol::Effects& out);
  void serve_worker(protocol::LinkId link, protocol::Effects& out);
  void take_back(protocol::LinkId worker, protocol::JobId id, bool is_lost, protocol::Effects& out);
  void forget_if_unused(protocol::JobId id);

  std::map<protocol::TaskKey, Entry> tasks_;
  std::map<protocol::LeaseId, Entry*> leases_;
  std::map<protocol::JobId, Job> jobs_;  // Those with an offer or a pending task.
  std::map<protocol::LinkId, Worker> workers_;
  std::map<protocol::Incarnation, protocol::LinkId> worker_links_;
  std::map<protocol::LinkId, ClientTasks> holdings_;
  std::size_t pending_ = 0;
  std::uint64_t arrivals_ = 0;
  std::uint64_t retried_ = 0;
  std::uint64_t lost_workers_ = 0;
  protocol::LeaseId last_lease_ = 0;
};

}  // namespace feedline::broker
