#include "trainer_client/core/worker_links.hpp"

#include <algorithm>

namespace feedline::client {

using namespace protocol;

void WorkerLinks::list(const WorkerJoined& address) {
  workers_.try_emplace(address.worker, Worker{address}).first->second.listed = true;
}

void WorkerLinks::unlist(Incarnation id) {
  if (const auto found = workers_.find(id); found != workers_.end()) found->second.listed = false;
  forget_gone();
}

void WorkerLinks::unlist_all() {
  for (auto& [id, worker] : workers_) worker.listed = false;
  forget_gone();
}

void WorkerLinks::lose(LinkId link) {
  if (const auto lost = linked_.extract(link)) {
    lost.mapped()->link = kNoLink;
    lost.mapped()->slots.clear();
    forget_gone();
  }
}

std::vector<LinkId> WorkerLinks::dial(Incarnation client, LinkId& last_link, Effects& out) {
  std::vector<LinkId> links;
  for (auto& [id, worker] : workers_) {
    if (worker.link != kNoLink) continue;
    worker.link = links.emplace_back(++last_link);
    linked_[worker.link] = &worker;
    out.emplace_back(Dial{worker.link, worker.address.endpoint});
    out.emplace_back(Send{worker.link, Hello{client, worker.link, id}});
  }
  return links;
}

WorkerLinks::Worker* WorkerLinks::find(LinkId link) {
  const auto found = linked_.find(link);
  return found != linked_.end() ? found->second : nullptr;
}

void WorkerLinks::send_to_all(const Message& message, Effects& out) const {
  for (const auto& [link, worker] : linked_) out.emplace_back(Send{link, message});
}

std::uint64_t WorkerLinks::executors(std::uint32_t per_worker) const {
  std::uint64_t total = 0;
  for (const auto& [link, worker] : linked_)
    total += std::min(per_worker, worker->address.executors);
  return total;
}

void WorkerLinks::forget_gone() {
  std::erase_if(workers_, [](const auto& entry) {
    return !entry.second.listed && entry.second.link == kNoLink;
  });
}

}  // namespace feedline::client
