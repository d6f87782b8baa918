#include "broker/core/broker_core.hpp"

#include <algorithm>
#include <utility>

#include "actors/protocol/overloaded.hpp"

namespace feedline::broker {

using namespace protocol;

Effects BrokerCore::handle(Event event, Time now) {
  const Time elapsed = now - std::exchange(last_event_, now).value_or(now);
  uptime_ += elapsed;
  waited_ += elapsed * scheduler_.pending_tasks();
  std::visit(Overloaded{
                 [&](Received& received) { receive(received.link, received.message); },
                 [&](const LinkDown& loss) { forget(loss.link, loss.reason); },
                 [&](Tick) { expire_silent_workers(); },
                 [&](Terminate) { out_.emplace_back(Exit{}); },
             },
             event);
  return std::exchange(out_, {});
}

MetricValues BrokerCore::metrics() const {
  return {
      {"feedline_broker_pending_tasks", "Tasks that no worker has taken yet.",
       static_cast<double>(scheduler_.pending_tasks())},
      {"feedline_broker_workers", "Workers connected to the broker.",
       static_cast<double>(workers_.size())},
      {"feedline_broker_wait_seconds_total", "Time that tasks have waited for a worker, summed.",
       waited_.count()},
      {"feedline_broker_leased_tasks", "Tasks that workers have taken and not yet finished.",
       static_cast<double>(scheduler_.leased_tasks())},
      {"feedline_broker_jobs", "Jobs that are open on a worker or have a pending task.",
       static_cast<double>(scheduler_.jobs())},
      {"feedline_broker_retried_tasks_total", "Tasks queued again because their worker was lost.",
       static_cast<double>(scheduler_.retried_tasks())},
      {"feedline_broker_lost_workers_total",
       "Workers that were lost with tasks in hand, and had not been told to stop.",
       static_cast<double>(scheduler_.lost_workers())},
      {"feedline_broker_fatal_tasks_total",
       "Samples, batches and jobs that were given up because they ended their workers.",
       static_cast<double>(given_up_)},
      {"feedline_broker_uptime_seconds", "Time since the broker started.", uptime_.count()},
  };
}

bool BrokerCore::has_worker_at(const std::string& endpoint) const {
  return std::ranges::any_of(
      workers_, [&](const auto& entry) { return entry.second.announcement.endpoint == endpoint; });
}

void BrokerCore::receive(LinkId link, Message& message) {
  if (workers_.contains(link)) {
    from_worker(link, message);
  } else if (clients_.contains(link)) {
    from_client(link, message);
  } else if (const auto* hello = std::get_if<Hello>(&message)) {
    greet(link, *hello);
  } else {
    refuse(link, kOutOfPlace);
  }
}

void BrokerCore::greet(LinkId link, const Hello& hello) {
  if (hello.sender == kAnyWorker || hello.endpoint != as_label(hello.endpoint)) {
    return refuse(link, "a greeting is malformed");
  }
  const LinkId stale = sessions_.admit(link, hello);
  if (stale != kNoLink) close(stale, "it has dialled again");
  if (stale == link) return;
  if (sessions_.is_overfull()) {
    return refuse(link, "it has its limit of " + std::to_string(kMaxPeers) +
                            " workers and trainers; start a second pool");
  }

  const std::string name = as_label(hello.name);
  if (hello.endpoint.empty()) {
    clients_[link] = name;
    Roster roster;
    for (const auto& [id, worker] : workers_) {
      if (!worker.is_draining) roster.workers.push_back(worker.announcement);
    }
    out_.emplace_back(Send{link, std::move(roster)});
  } else {
    const WorkerJoined announcement{hello.sender, hello.endpoint, hello.executors, name};
    workers_[link] = {announcement};
    scheduler_.add_worker(link, hello.sender, hello.executors);
    out_.emplace_back(Send{link, Ping{}});
    out_.emplace_back(Notice{"the worker " + name + " has joined, at " + hello.endpoint, false});
    tell_clients(announcement);
  }
}

void BrokerCore::from_worker(LinkId link, const Message& message) {
  workers_.at(link).silent_ticks = 0;
  std::visit(Overloaded{
                 [&](const Ping& ping) {
                   out_.emplace_back(Send{link, ping});
                 },
                 [&](const Offer& offer) {
                   scheduler_.offer(link, offer, out_);
                   if (scheduler_.holds_too_much(link)) refuse(link, "too many jobs were offered");
                 },
                 [&](const Withdraw& withdraw) { scheduler_.withdraw(link, withdraw.job, out_); },
                 [&](const Finished& finished) { scheduler_.finish(link, finished.lease, out_); },
                 [&](const Drain&) { drain(link); },
                 [&](const auto& /*unexpected*/) { refuse(link, kOutOfPlace); },
             },
             message);
}

void BrokerCore::from_client(LinkId link, Message& message) {
  std::visit(Overloaded{
                 [&](Ping& ping) {
                   out_.emplace_back(Send{link, ping});
                 },
                 [&](Submit& tasks) { submit(link, tasks); },
                 [&](Settle& settle) { scheduler_.settle(link, settle.keys, out_); },
                 [&](AskMetrics&) {
                   out_.emplace_back(Send{link, Metrics{metrics()}});
                 },
                 [&](GaveUp&) {
                   ++given_up_;
                   out_.emplace_back(Notice{
                       "the trainer " + clients_.at(link) +
                           " has given up work that ends its workers; its own log names the work",
                       false});
                 },
                 [&](AskStatus&) {
                   out_.emplace_back(Send{link, status()});
                 },
                 [&](auto& /*unexpected*/) { refuse(link, kOutOfPlace); },
             },
             message);
}

// A task that passes here also fits in a Lease and a Run, so it cannot cost a worker a link.
void BrokerCore::submit(LinkId link, Submit& submit) {
  for (Task& task : submit.tasks) {
    if (task.indices.size() > kMaxSamplesPerTask || task.payload.size() > kMaxPayloadBytes) {
      return refuse(link, "a task is over the size limit");
    }
    scheduler_.submit(link, std::move(task), out_);
  }
  if (scheduler_.holds_too_much(link)) {
    refuse(link, "this trainer has too many unfinished tasks; lower prefetch_bytes");
  }
}

void BrokerCore::drain(LinkId link) {
  Worker& worker = workers_.at(link);
  if (std::exchange(worker.is_draining, true)) return;
  scheduler_.drain(link);
  tell_clients(WorkerLeft{worker.announcement.worker});
}

Status BrokerCore::status() const {
  Status status;
  for (const auto& [link, worker] : workers_) {
    const WorkerJoined& known = worker.announcement;
    status.workers.push_back(
        {known.worker, known.name, known.endpoint, known.executors, worker.is_draining});
    scheduler_.describe(link, status.workers.back());
  }
  for (auto& [link, job] : scheduler_.describe_jobs()) {
    if (const auto client = clients_.find(link); client != clients_.end())
      job.trainer = client->second;
    status.jobs.push_back(std::move(job));
  }
  return status;
}

// A private pool's trainer may be stopped for hours, and holds no executor. The link of one on
// another host breaks by itself.
void BrokerCore::expire_silent_workers() {
  std::vector<LinkId> silent;
  for (auto& [link, worker] : workers_) {
    if (++worker.silent_ticks > kSilenceLimitTicks) silent.push_back(link);
  }
  for (const LinkId link : silent) close(link, "it has stopped answering");
}

void BrokerCore::refuse(LinkId link, const std::string& fault) {
  out_.emplace_back(Close{link, fault});
  out_.emplace_back(Notice{"dropped a connection: " + fault});
  forget(link, fault);
}

void BrokerCore::close(LinkId link, const std::string& reason) {
  out_.emplace_back(Close{link});
  forget(link, reason);
}

void BrokerCore::forget(LinkId link, const std::string& reason) {
  sessions_.forget(link);
  if (clients_.erase(link) != 0) scheduler_.remove_client(link, out_);
  const auto node = workers_.extract(link);
  if (!node) return;
  const Worker& worker = node.mapped();
  scheduler_.remove_worker(link, worker.is_draining, out_);
  out_.emplace_back(Notice{"the worker " + worker.announcement.name + " has left: " +
                               (worker.is_draining ? "it was told to stop" : reason),
                           false});
  tell_clients(WorkerLeft{worker.announcement.worker});
}

void BrokerCore::tell_clients(const Message& message) {
  for (const auto& [client, name] : clients_) out_.emplace_back(Send{client, message});
}

}  // namespace feedline::broker
