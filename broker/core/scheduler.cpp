#include "broker/core/scheduler.hpp"

#include <utility>

namespace feedline::broker {

using namespace protocol;

namespace {

std::uint64_t size_of(const Task& task) {
  return task.payload.size() + task.indices.size() * sizeof(std::uint64_t);
}

}  // namespace

void Scheduler::add_worker(LinkId worker, Incarnation id, std::uint32_t executors) {
  workers_[worker] = {id, {kLeasesPerExecutor * executors}};
  worker_links_[id] = worker;
}

void Scheduler::remove_worker(LinkId worker, bool was_stopped, Effects& out) {
  const std::uint64_t retried_before = retried_;
  for (const JobId job : std::exchange(workers_.at(worker).jobs, {})) {
    take_back(worker, job, !was_stopped, out);
  }
  if (!was_stopped && retried_ > retried_before) ++lost_workers_;
  worker_links_.erase(workers_.extract(worker).mapped().id);
}

void Scheduler::offer(LinkId worker, const Offer& offer, Effects& out) {
  workers_.at(worker).jobs.insert(offer.job);
  Place& place = jobs_[offer.job].offers[worker];
  place.credit.limit = kLeasesPerExecutor * offer.executors;
  place.worker = &workers_.at(worker);
  serve_worker(worker, out);
}

void Scheduler::withdraw(LinkId worker, JobId job, Effects& out) {
  if (workers_.at(worker).jobs.erase(job) == 0) return;
  take_back(worker, job, /*is_lost=*/false, out);
  serve_worker(worker, out);
}

void Scheduler::finish(LinkId worker, LeaseId lease, Effects& out) {
  const auto found = leases_.find(lease);
  if (found == leases_.end() || found->second->worker != worker) return;
  Entry& entry = *found->second;
  count_batches(entry);
  end_lease(entry);
  serve_worker(worker, out);
}

void Scheduler::submit(LinkId client, Task task, Effects& out) {
  const TaskKey key = task.key;
  const auto [place, is_new] = tasks_.try_emplace(key, Entry{std::move(task), client, ++arrivals_});
  if (!is_new) return;
  Entry& entry = place->second;
  ClientTasks& holding = holdings_[client];
  ++holding.tasks;
  holding.bytes += size_of(entry.task);
  enqueue(entry);
  if (entry.task.worker == kAnyWorker) {
    serve_job(key.job, out);
  } else if (const auto home = worker_links_.find(entry.task.worker); home != worker_links_.end()) {
    serve_worker(home->second, out);
  }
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
      count_batches(entry);  // Its result has almost surely overtaken the worker's word.
      end_lease(entry);
    } else if (entry.worker == kNoLink) {
      dequeue(jobs_.at(key.job), entry);
      forget_if_unused(key.job);
    }
    ClientTasks& holding = holdings_.at(client);
    --holding.tasks;
    holding.bytes -= size_of(entry.task);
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
  holdings_.erase(client);
}

bool Scheduler::holds_too_much(LinkId peer) const {
  if (const auto worker = workers_.find(peer); worker != workers_.end()) {
    return worker->second.jobs.size() > kMaxJobsPerWorker;
  }
  const auto holding = holdings_.find(peer);
  return holding != holdings_.end() &&
         (holding->second.tasks > kMaxTasksPerClient || holding->second.bytes > kMaxQueuedBytes);
}

void Scheduler::describe(LinkId worker, WorkerStatus& status) const {
  status.leases = workers_.at(worker).credit.used;
  status.batches = workers_.at(worker).batches;
}

std::vector<std::pair<LinkId, JobStatus>> Scheduler::describe_jobs() const {
  std::vector<std::pair<LinkId, JobStatus>> jobs;
  jobs.reserve(jobs_.size());
  for (const auto& [id, job] : jobs_) {
    jobs.emplace_back(job.client, JobStatus{id, "", job.offers.size(), job.pending.size(),
                                            job.leases, job.batches});
  }
  return jobs;
}

Scheduler::Entry* Scheduler::Job::next_for(Incarnation worker) const {
  if (pending.empty()) return nullptr;
  Entry* const anyones =
      pending.begin()->first.first == kAnyWorker ? pending.begin()->second : nullptr;
  const auto own = pending.lower_bound({worker, 0});
  if (own == pending.end() || own->first.first != worker) return anyones;
  return anyones != nullptr && anyones->arrival < own->second->arrival ? anyones : own->second;
}

void Scheduler::enqueue(Entry& entry) {
  entry.worker = kNoLink;
  Job& job = jobs_[entry.task.key.job];
  job.pending[{entry.task.worker, entry.arrival}] = &entry;
  job.client = entry.client;
  ++pending_;
}

void Scheduler::dequeue(Job& job, const Entry& entry) {
  pending_ -= job.pending.erase({entry.task.worker, entry.arrival});
}

void Scheduler::count_batches(const Entry& entry) {
  jobs_.at(entry.task.key.job).batches += entry.task.batches;
  workers_.at(entry.worker).batches += entry.task.batches;
}

void Scheduler::grant(Entry& entry, LinkId worker, Effects& out) {
  Job& job = jobs_.at(entry.task.key.job);
  dequeue(job, entry);
  entry.worker = worker;
  entry.lease = ++last_lease_;
  leases_[entry.lease] = &entry;
  ++job.leases;
  ++job.offers.at(worker).credit.used;
  ++workers_.at(worker).credit.used;
  out.emplace_back(Send{worker, Lease{entry.lease, entry.task}});
}

void Scheduler::end_lease(Entry& entry) {
  Job& job = jobs_.at(entry.task.key.job);
  --job.leases;
  --job.offers.at(entry.worker).credit.used;
  --workers_.at(entry.worker).credit.used;
  leases_.erase(std::exchange(entry.lease, 0));
}

// Each of the job's pending tasks that any worker may run goes to the least loaded that has room.
void Scheduler::serve_job(JobId id, Effects& out) {
  Job& job = jobs_.at(id);
  while (Entry* const next = job.next_for(kAnyWorker)) {
    LinkId best = kNoLink;
    const Credit* best_load = nullptr;
    for (const auto& [link, offer] : job.offers) {
      const Credit& load = offer.worker->credit;
      if (!offer.credit.has_room() || !load.has_room()) continue;
      if (best_load == nullptr || load.used * best_load->limit < best_load->used * load.limit) {
        best = link;
        best_load = &load;
      }
    }
    if (best == kNoLink) return;
    grant(*next, best, out);
  }
}

// Each of the worker's free places goes to the job that holds the fewest leases, and among equals
// to the one that has waited longest.
void Scheduler::serve_worker(LinkId link, Effects& out) {
  const Worker& worker = workers_.at(link);
  while (worker.credit.has_room()) {
    Entry* best = nullptr;
    std::pair<std::size_t, std::uint64_t> best_claim;
    for (const JobId id : worker.jobs) {
      const Job& job = jobs_.at(id);
      Entry* const next = job.next_for(worker.id);
      if (next == nullptr || !job.offers.at(link).credit.has_room()) continue;
      if (const std::pair claim(job.leases, next->arrival); best == nullptr || claim < best_claim) {
        best = next;
        best_claim = claim;
      }
    }
    if (best == nullptr) return;
    grant(*best, link, out);
  }
}

void Scheduler::take_back(LinkId worker, JobId id, bool is_lost, Effects& out) {
  for (auto at = tasks_.lower_bound({id, 0, 0}); at != tasks_.end() && at->first.job == id; ++at) {
    Entry& entry = at->second;
    if (entry.worker != worker) continue;
    if (entry.lease != 0) end_lease(entry);
    if (is_lost) ++entry.task.lost_workers;
    enqueue(entry);
    ++retried_;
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
