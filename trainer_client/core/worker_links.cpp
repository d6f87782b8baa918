#include "trainer_client/core/worker_links.hpp"

#include <algorithm>
#include <utility>

namespace feedline::client {
namespace {

using namespace protocol;
using Worker = WorkerLinks::Worker;

constexpr int kRoutes = 2;  // Direct, and by relay.
constexpr int kMaxBackoffTicks = 8;

// One that has only lost its link to the broker is back within a tick.
constexpr int kRejoinTicks = 8;

auto precedence(const Worker* worker) {
  return std::pair(worker->failures >= kRoutes, worker->rank);
}

}  // namespace

std::string Worker::title() const {
  return "the worker " + address.name + " at " + address.endpoint;
}

void WorkerLinks::list(const WorkerJoined& address) {
  const std::uint64_t rank = derive_seed(hello_.sender, address.worker);
  Worker& worker = workers_.try_emplace(address.worker, Worker{address, rank}).first->second;
  worker.address = address;  // One on the broker's host listens as its present broker does.
  worker.listed = true;
}

void WorkerLinks::unlist(Incarnation id) {
  const auto found = workers_.find(id);
  if (found == workers_.end() || !std::exchange(found->second.listed, false)) return;
  found->second.grace_ticks = kRejoinTicks;
  if (found->second.link == kNoLink) workers_.erase(found);
}

void WorkerLinks::unlist_all() {
  std::erase_if(workers_, [](const auto& entry) { return entry.second.link == kNoLink; });
  for (auto& [id, worker] : workers_) {
    if (std::exchange(worker.listed, false)) worker.grace_ticks = kSilenceLimitTicks;
  }
}

Worker* WorkerLinks::hear(LinkId link, Effects& out) {
  const auto found = linked_.find(link);
  if (found == linked_.end()) return nullptr;
  Worker& worker = *found->second;
  if (std::exchange(worker.has_answered, true)) return &worker;
  worker.failures = 0;
  // A worker that was stopped for a while answers on whichever route is tried as it wakes.
  if (std::exchange(worker.was_direct, !worker.by_relay) && worker.by_relay) {
    out.emplace_back(Close{link});
    unlink(worker);
    return nullptr;
  }
  if (worker.by_relay && !std::exchange(has_told_of_relay_, true)) {
    out.emplace_back(Notice{"cannot dial " + worker.title() + " (" + worker.last_failure +
                            "), so the broker relays its batches, which is slower; to avoid that, "
                            "open its port to this host, or give it --advertise"});
  }
  return &worker;
}

void WorkerLinks::lose(const LinkDown& loss, Effects& out) {
  const auto found = linked_.find(loss.link);
  if (found == linked_.end()) return;
  Worker& worker = *found->second;
  const bool is_fault = is_shared_ && (loss.refused || loss.faulted);
  if (std::exchange(worker.last_failure, loss.reason) != loss.reason && is_fault) {
    out.emplace_back(Notice{"cannot use " + worker.title() + ": " + loss.reason});
  }
  if (is_fault) {
    worker.failures = kMaxBackoffTicks;
  } else if (!worker.has_answered) {
    worker.failures = std::min(worker.failures + 1, kMaxBackoffTicks);
  }
  unlink(worker);
}

void WorkerLinks::unlink(Worker& worker) {
  linked_.erase(std::exchange(worker.link, kNoLink));
  worker.by_relay = is_shared_ && !worker.by_relay && !worker.has_answered;
  worker.has_answered = false;
  worker.backoff_ticks = is_shared_ ? std::max(worker.failures, 1) : 1;
  worker.slots.clear();
  worker.executors.clear();
  if (!worker.listed) workers_.erase(Incarnation{worker.address.worker});
}

void WorkerLinks::tick(bool broker_is_up) {
  for (auto& [id, worker] : workers_) {
    if (worker.backoff_ticks > 0) --worker.backoff_ticks;
    if (worker.grace_ticks > 0 && broker_is_up) --worker.grace_ticks;
  }
}

std::vector<LinkId> WorkerLinks::dial(LinkId& last_link, Effects& out) {
  std::vector<LinkId> links;
  if (linked_.size() == kMaxLinks) return links;
  for (Worker* const worker : candidates()) {
    if (linked_.size() == kMaxLinks) break;
    Hello hello = hello_;
    hello.addressee = worker->address.worker;
    hello.attempt = worker->link = links.emplace_back(++last_link);
    linked_[worker->link] = worker;
    out.emplace_back(Dial{worker->link, std::string(worker->by_relay ? kRelayScheme : "") +
                                            worker->address.endpoint});
    out.emplace_back(Send{worker->link, std::move(hello)});
  }
  return links;
}

void WorkerLinks::close_worst_link(Effects& out) {
  if (linked_.size() < kMaxLinks) return;
  const std::vector<Worker*> waiting = candidates();
  const auto place = [](const auto& entry) {
    return std::pair(!is_usable(*entry.second), entry.second->rank);
  };
  const auto last = *std::ranges::max_element(linked_, {}, place);
  if (waiting.empty() || precedence(waiting.front()) >= place(last)) return;
  out.emplace_back(Close{last.first});
  last.second->has_answered = true;  // It has not failed, so its next link is direct.
  unlink(*last.second);
}

std::vector<Worker*> WorkerLinks::candidates() {
  std::vector<Worker*> free;
  for (auto& [id, worker] : workers_) {
    if (worker.link == kNoLink && worker.backoff_ticks == 0) free.push_back(&worker);
  }
  std::ranges::sort(free, {}, precedence);
  return free;
}

std::set<LinkId> WorkerLinks::answering() const {
  std::set<LinkId> links;
  for (const auto& [link, worker] : linked_) {
    if (worker->has_answered) links.insert(link);
  }
  return links;
}

void WorkerLinks::send_to_all(const Message& message, Effects& out) const {
  for (const auto& [link, worker] : linked_) out.emplace_back(Send{link, message});
}

std::uint64_t WorkerLinks::executors(std::uint32_t per_worker) const {
  std::uint64_t total = 0;
  for (const auto& [link, worker] : linked_) {
    if (is_usable(*worker)) total += std::min(per_worker, worker->address.executors);
  }
  return total;
}

bool WorkerLinks::is_usable(const Worker& worker) {
  return worker.link != kNoLink && worker.failures < kRoutes &&
         (worker.listed || worker.grace_ticks > 0);
}

bool WorkerLinks::is_usable(Incarnation id) const {
  const auto found = workers_.find(id);
  return found != workers_.end() && is_usable(found->second);
}

Incarnation WorkerLinks::least_loaded(const std::map<Incarnation, std::uint64_t>& lanes) const {
  Incarnation best = kAnyWorker;
  std::pair<double, std::uint64_t> least;
  for (const auto& [link, worker] : linked_) {
    if (!is_usable(*worker) || !worker->listed) continue;
    const auto own = lanes.find(worker->address.worker);
    const std::pair load(static_cast<double>(own != lanes.end() ? own->second + 1 : 1) /
                             std::max(worker->address.executors, 1U),
                         worker->rank);
    if (best == kAnyWorker || load < least) {
      best = worker->address.worker;
      least = load;
    }
  }
  return best;
}

std::map<std::uint64_t, std::uint64_t> WorkerLinks::processes(JobId job) const {
  std::map<std::uint64_t, std::uint64_t> lanes;
  for (const auto& [link, worker] : linked_) {
    for (const auto& [pid, status] : worker->executors) {
      if (status.job == job) lanes[pid] = status.lane;
    }
  }
  return lanes;
}

std::optional<Outage> WorkerLinks::outage(const std::string& broker) const {
  const Worker* example = nullptr;
  for (const auto& [id, worker] : workers_) {
    if (worker.listed && worker.failures < kRoutes) return std::nullopt;
    if (worker.listed) example = &worker;
  }
  if (example == nullptr) {
    return Outage{"the pool at " + broker + " has no workers; start one with `feedline worker " +
                  "--broker " + broker + "`"};
  }
  return Outage{"no worker of the pool can be used, directly or through the broker; for " +
                example->title() + ", " + example->last_failure +
                "; check its log, and its --listen and --advertise"};
}

}  // namespace feedline::client
