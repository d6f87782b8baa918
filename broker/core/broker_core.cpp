#include "broker/core/broker_core.hpp"

#include <utility>

#include "actors/protocol/overloaded.hpp"

namespace feedline::broker {

using namespace protocol;

Effects BrokerCore::handle(Event event, Time now) {
  waited_ += (now - std::exchange(last_event_, now)) * scheduler_.pending_tasks();
  std::visit(Overloaded{
                 [&](Received& received) { receive(received.link, received.message); },
                 [&](const LinkDown& loss) { forget(loss.link); },
                 [&](Tick) { expire_silent_workers(); },
             },
             event);
  return std::exchange(out_, {});
}

Readings BrokerCore::readings() const {
  return {
      {"feedline_broker_pending_tasks", "Tasks that no worker has taken yet.",
       static_cast<double>(scheduler_.pending_tasks())},
      {"feedline_broker_workers", "Workers connected to the broker.",
       static_cast<double>(workers_.size())},
      {"feedline_broker_wait_seconds_total", "Time that tasks have waited for a worker, summed.",
       waited_.count()},
  };
}

void BrokerCore::receive(LinkId link, Message& message) {
  if (const auto* hello = std::get_if<Hello>(&message)) {
    greet(link, *hello);
  } else if (workers_.contains(link)) {
    from_worker(link, message);
  } else if (clients_.contains(link)) {
    from_client(link, message);
  } else {
    expel(link);
  }
}

void BrokerCore::greet(LinkId link, const Hello& hello) {
  const LinkId stale = sessions_.admit(link, hello);
  if (stale != kNoLink) expel(stale);
  if (stale == link) return;

  if (hello.endpoint.empty()) {
    clients_.insert(link);
    for (const auto& [id, worker] : workers_) out_.emplace_back(Send{link, worker.announcement});
  } else {
    const WorkerJoined announcement{hello.sender, hello.endpoint, hello.executors};
    workers_[link] = {announcement};
    scheduler_.add_worker(link, hello.executors);
    tell_clients(announcement);
  }
}

void BrokerCore::from_worker(LinkId link, const Message& message) {
  workers_.at(link).silent_ticks = 0;
  std::visit(Overloaded{
                 [&](const Ping& ping) {
                   out_.emplace_back(Send{link, ping});
                 },
                 [&](const Offer& offer) { scheduler_.offer(link, offer, out_); },
                 [&](const Withdraw& withdraw) { scheduler_.withdraw(link, withdraw.job, out_); },
                 [&](const Finished& finished) { scheduler_.finish(link, finished.lease, out_); },
                 [&](const auto& /*unexpected*/) { expel(link); },
             },
             message);
}

void BrokerCore::from_client(LinkId link, Message& message) {
  std::visit(Overloaded{
                 [&](Ping& ping) {
                   out_.emplace_back(Send{link, ping});
                 },
                 [&](Submit& submit) {
                   for (Task& task : submit.tasks) scheduler_.submit(link, std::move(task), out_);
                 },
                 [&](Settle& settle) { scheduler_.settle(link, settle.keys, out_); },
                 [&](AskMetrics&) {
                   out_.emplace_back(Send{link, Metrics{readings()}});
                 },
                 [&](auto& /*unexpected*/) { expel(link); },
             },
             message);
}

// Clients are never expired: a trainer may sit in a debugger for hours, and holds no executor.
void BrokerCore::expire_silent_workers() {
  std::vector<LinkId> silent;
  for (auto& [link, worker] : workers_) {
    if (++worker.silent_ticks > kSilenceLimitTicks) silent.push_back(link);
  }
  for (const LinkId link : silent) expel(link);
}

void BrokerCore::expel(LinkId link) {
  out_.emplace_back(Close{link});
  forget(link);
}

void BrokerCore::forget(LinkId link) {
  sessions_.forget(link);
  if (clients_.erase(link) != 0) scheduler_.remove_client(link, out_);
  if (const auto worker = workers_.extract(link)) {
    scheduler_.remove_worker(link, out_);
    tell_clients(WorkerLeft{worker.mapped().announcement.worker});
  }
}

void BrokerCore::tell_clients(const Message& message) {
  for (const LinkId client : clients_) out_.emplace_back(Send{client, message});
}

}  // namespace feedline::broker
