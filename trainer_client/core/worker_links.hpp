#pragma once

#include <map>

#include "actors/protocol/events.hpp"

namespace feedline::client {

// The workers that the broker has named, and the client's own links to them. A link outlives the
// broker that named its worker, so results keep coming while the broker restarts.
class WorkerLinks {
 public:
  struct Worker {
    protocol::WorkerJoined address;
    bool listed = true;  // By the present broker.
    protocol::LinkId link = protocol::kNoLink;
    std::map<protocol::SlotId, protocol::Attachment> slots = {};
  };

  void list(const protocol::WorkerJoined& address);
  void unlist(protocol::Incarnation id);
  void unlist_all();
  void lose(protocol::LinkId link);

  // Dials and greets each listed worker that has no link, and returns the new links.
  std::vector<protocol::LinkId> dial(protocol::Incarnation client, protocol::LinkId& last_link,
                                     protocol::Effects& out);

  Worker* find(protocol::LinkId link);
  void send_to_all(const protocol::Message& message, protocol::Effects& out) const;

  // How many tasks the pool can run at once for a job that allows `per_worker` on each worker.
  std::uint64_t executors(std::uint32_t per_worker) const;

 private:
  void forget_gone();

  std::map<protocol::Incarnation, Worker> workers_;
  std::map<protocol::LinkId, Worker*> linked_;
};

}  // namespace feedline::client
