#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/protocol/uplink.hpp"

namespace feedline::client {

// The workers that the broker has named, and the client's own links to them. A link outlives the
// broker that named its worker, so results keep coming while the broker restarts.
//
// Each link costs a copy of every job, so in a large pool a client keeps to the kMaxLinks workers
// that come first in an order of its own. Those orders spread clients evenly with no agreement.
class WorkerLinks {
 public:
  static constexpr std::size_t kMaxLinks = 64;

  struct Worker {
    // For messages: "the worker NAME at ADDRESS".
    std::string title() const;

    protocol::WorkerJoined address;
    std::uint64_t rank = 0;
    bool listed = true;   // By the present broker.
    int grace_ticks = 0;  // While unlisted: how long it may yet be expected back.
    protocol::LinkId link = protocol::kNoLink;
    bool has_answered = false;  // On that link.
    bool by_relay = false;      // That link, or the next.
    bool was_direct = false;    // It has answered directly, and not since by relay.
    int failures = 0;           // Links in a row that it has not answered, or has refused.
    int backoff_ticks = 0;
    std::string last_failure = {};
    std::map<protocol::SlotId, protocol::Attachment> slots = {};
    std::map<std::uint64_t, protocol::ExecutorStatus> executors = {};  // The living, by pid.
  };

  // `hello` has the client's incarnation and name. Only a shared pool's broker relays.
  WorkerLinks(protocol::Hello hello, bool is_shared)
      : hello_(std::move(hello)), is_shared_(is_shared) {}

  void list(const protocol::WorkerJoined& address);
  void unlist(protocol::Incarnation id);
  void unlist_all();

  // The worker on a link that has just brought a message, or null if the link is closed.
  Worker* hear(protocol::LinkId link, protocol::Effects& out);
  void lose(const protocol::LinkDown& loss, protocol::Effects& out);
  void tick(bool broker_is_up);

  // Dials and greets listed workers while there is room, and returns the new links.
  std::vector<protocol::LinkId> dial(protocol::LinkId& last_link, protocol::Effects& out);

  // Closes at most one link, if a worker that comes before its own could have the place.
  void close_worst_link(protocol::Effects& out);

  bool has(protocol::LinkId link) const { return linked_.contains(link); }
  std::set<protocol::LinkId> answering() const;
  void send_to_all(const protocol::Message& message, protocol::Effects& out) const;

  // How many tasks the pool can run at once for a job that allows `per_worker` on each worker.
  std::uint64_t executors(std::uint32_t per_worker) const;

  // Whether tasks that only this worker may run can be expected to come back.
  bool is_usable(protocol::Incarnation id) const;

  // The usable worker with the fewest `lanes` for each executor, or kAnyWorker if there is none.
  protocol::Incarnation least_loaded(
      const std::map<protocol::Incarnation, std::uint64_t>& lanes) const;

  // As ClientCore's.
  std::map<std::uint64_t, std::uint64_t> processes(protocol::JobId job) const;

  // Why no worker is usable, if that is so.
  std::optional<protocol::Outage> outage(const std::string& broker) const;

 private:
  static bool is_usable(const Worker& worker);
  std::vector<Worker*> candidates();
  void unlink(Worker& worker);

  protocol::Hello hello_;
  bool is_shared_;
  bool has_told_of_relay_ = false;
  std::map<protocol::Incarnation, Worker> workers_;
  std::map<protocol::LinkId, Worker*> linked_;
};

}  // namespace feedline::client
