#pragma once

#include <map>
#include <optional>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/protocol/sessions.hpp"
#include "broker/core/scheduler.hpp"

namespace feedline::broker {

// The pool's membership. It knows only what its present links have told it, so a new broker is as
// good as the old one once they have redialled.
class BrokerCore : public protocol::Core {
 public:
  protocol::Effects handle(protocol::Event event, protocol::Time now) override;

  protocol::MetricValues metrics() const;
  bool has_worker_at(const std::string& endpoint) const;
  const Scheduler& scheduler() const { return scheduler_; }

 private:
  struct Worker {
    protocol::WorkerJoined announcement;
    int silent_ticks = 0;
    bool is_draining = false;
  };

  void receive(protocol::LinkId link, protocol::Message& message);
  void greet(protocol::LinkId link, const protocol::Hello& hello);
  void from_worker(protocol::LinkId link, const protocol::Message& message);
  void from_client(protocol::LinkId link, protocol::Message& message);
  void submit(protocol::LinkId link, protocol::Submit& submit);
  void drain(protocol::LinkId link);
  protocol::Status status() const;
  void expire_silent_workers();
  void refuse(protocol::LinkId link, const std::string& fault);
  void close(protocol::LinkId link, const std::string& reason);
  void forget(protocol::LinkId link, const std::string& reason);
  void tell_clients(const protocol::Message& message);

  protocol::Sessions sessions_;
  std::map<protocol::LinkId, Worker> workers_;
  std::map<protocol::LinkId, std::string> clients_;  // With their names.
  Scheduler scheduler_;
  std::optional<protocol::Time> last_event_;
  protocol::Time uptime_{};
  protocol::Time waited_{};
  std::uint64_t given_up_ = 0;
  protocol::Effects out_;
};

}  // namespace feedline::broker
