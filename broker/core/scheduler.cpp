#include "broker/core/scheduler.hpp"

#include <utility>

namespace feedline::broker {

using namespace protocol;

void Scheduler::add_worker(LinkId worker, std::uint32_t executors) {
  workers_[worker].credit.limit = kLeasesPerExecutor * executors;
}

void Scheduler::remove_worker(LinkId worker, Effects& out) {
  for (const JobId job : std::exchange(workers_.at(worker).jobs, {})) take_back(worker, job, out);
  workers_.erase(worker);
}

void Scheduler::offer(LinkId worker, const Offer& offer, Effects& out) {
  workers_.at(worker).jobs.insert(offer.job);
  jobs_[offer.job].offers[worker].limit = kLeasesPerExecutor * offer.executors;
  serve_worker(worker, out);
}

void Scheduler::withdraw(LinkId worker, JobId job, Effects& out) {
  if (workers_.at(worker).jobs.erase(job) == 0) return;
  take_back(worker, job, out);
  serve_worker(worker, out);
}

void Scheduler::finish(LinkId worker, LeaseId lease, Effects& out) {
  const auto found = leases_.find(lease);
  if (found == leases_.end() || found->second->worker != worker) return;
  end_lease(*found->second);
  serve_worker(worker, out);
}

void Scheduler::submit(LinkId client, Task task, Effects& out) {
  const TaskKey key = task.key;
  const auto [place, is_new] = tasks_.try_emplace(key, Entry{std::move(task), client, ++arrivals_});
  if (!is_new) return;
  enqueue(place->second);
  serve_job(key.job, out);
}

void Scheduler::settle(LinkId client, const std::vector<TaskKey>& keys, Effects& out) {
  std::set<LinkId> freed;
  for (const TaskKey& key : keys) {
    const auto found = tasks_.find(key);
    if (found == tasks_.end() || found->second.client != client) continue;
    Entry& entry = found->second;
    if (entry.lease != 0) {
      out.emplace_back(Send{entry.worker, Revoke{key}});
      freed.insert(entry.worker);
      end_lease(entry);
    } else if (entry.worker == kNoLink) {
      pending_ -= jobs_.at(key.job).pending.erase(entry.arrival);
      forget_if_unused(key.job);
    }
    tasks_.erase(found);
  }
  for (const LinkId worker : freed) serve_worker(worker, out);
}

void Scheduler::remove_client(LinkId client, Effects& out) {
  std::vector<TaskKey> keys;
  for (const auto& [key, entry] : tasks_) {
    if (entry.client == client) keys.push_back(key);
  }
  settle(client, keys, out);
}

void Scheduler::enqueue(Entry& entry) {
  entry.worker = kNoLink;
  jobs_[entry.task.key.job].pending[entry.arrival] = &entry;
  ++pending_;
}

void Scheduler::grant(Job& job, LinkId worker, Effects& out) {
  Entry& entry = *job.pending.extract(job.pending.begin()).mapped();
  --pending_;
  entry.worker = worker;
  entry.lease = ++last_lease_;
  leases_[entry.lease] = &entry;
  ++job.leases;
  ++job.offers.at(worker).used;
  ++workers_.at(worker).credit.used;
  out.emplace_back(Send{worker, Lease{entry.lease, entry.task}});
}

void Scheduler::end_lease(Entry& entry) {
  Job& job = jobs_.at(entry.task.key.job);
  --job.leases;
  --job.offers.at(entry.worker).used;
  --workers_.at(entry.worker).credit.used;
  leases_.erase(std::exchange(entry.lease, 0));
}

// Each of the job's pending tasks goes to the least loaded worker that has room.
void Scheduler::serve_job(JobId id, Effects& out) {
  Job& job = jobs_.at(id);
  while (!job.pending.empty()) {
    LinkId best = kNoLink;
    const Credit* best_load = nullptr;
    for (const auto& [link, offer] : job.offers) {
      const Credit& load = workers_.at(link).credit;
      if (!offer.has_room() || !load.has_room()) continue;
      if (best_load == nullptr || load.used * best_load->limit < best_load->used * load.limit) {
        best = link;
        best_load = &load;
      }
    }
    if (best == kNoLink) return;
    grant(job, best, out);
  }
}

// Each of the worker's free places goes to the job that holds the fewest leases, and among equals
// to the one that has waited longest.
void Scheduler::serve_worker(LinkId link, Effects& out) {
  const auto claim = [](const Job& job) {
    return std::pair(job.leases, job.pending.begin()->first);
  };
  const Worker& worker = workers_.at(link);
  while (worker.credit.has_room()) {
    Job* best = nullptr;
    for (const JobId id : worker.jobs) {
      Job& job = jobs_.at(id);
      if (job.pending.empty() || !job.offers.at(link).has_room()) continue;
      if (best == nullptr || claim(job) < claim(*best)) best = &job;
    }
    if (best == nullptr) return;
    grant(*best, link, out);
  }
}

void Scheduler::take_back(LinkId worker, JobId id, Effects& out) {
  for (auto at = tasks_.lower_bound({id, 0, 0}); at != tasks_.end() && at->first.job == id; ++at) {
    Entry& entry = at->second;
    if (entry.worker != worker) continue;
    if (entry.lease != 0) end_lease(entry);
    enqueue(entry);
  }
  jobs_.at(id).offers.erase(worker);
  serve_job(id, out);
  forget_if_unused(id);
}

void Scheduler::forget_if_unused(JobId id) {
  const Job& job = jobs_.at(id);
  if (job.pending.empty() && job.offers.empty()) jobs_.erase(id);
}

}  // namespace feedline::broker
