#include "worker/core/worker_core.hpp"

#include <algorithm>
#include <utility>

#include "actors/protocol/overloaded.hpp"

namespace feedline::worker {

using namespace protocol;

WorkerCore::WorkerCore(const WorkerConfig& config)
    : config_(config),
      broker_(config.broker_endpoint, Hello{.sender = config.incarnation,
                                            .endpoint = config.own_endpoint,
                                            .executors = config.executors}) {}

Effects WorkerCore::handle(Event event, Time now) {
  waited_ += (now - std::exchange(last_event_, now)) * total(&JobRunner::queued);
  std::visit(Overloaded{
                 [&](Received& received) { receive(received.link, received.message); },
                 [&](const LinkDown& loss) { lose(loss); },
                 [&](Tick) { tick(); },
             },
             event);
  start_tasks();
  report_finished();
  return std::exchange(out_, {});
}

Readings WorkerCore::readings() const {
  return {
      {"feedline_worker_busy_executors", "Executors that are running a task.",
       static_cast<double>(total(&JobRunner::running))},
      {"feedline_worker_queued_tasks", "Tasks that the worker has taken and not yet started.",
       static_cast<double>(total(&JobRunner::queued))},
      {"feedline_worker_wait_seconds_total", "Time that tasks have waited for an executor, summed.",
       waited_.count()},
      {"feedline_worker_executor_deaths_total", "Executors that ended without being told to.",
       static_cast<double>(executor_deaths_)},
  };
}

void WorkerCore::receive(LinkId link, Message& message) {
  if (broker_.is(link)) {
    from_broker(message);
  } else if (JobRunner* const job = job_of_executor(link)) {
    from_executor(*job, link, message);
  } else if (JobRunner* const heir = job_of_template(link)) {
    from_template(*heir, link, message);
  } else if (clients_.contains(link)) {
    from_client(link, message);
  } else if (const auto* hello = std::get_if<Hello>(&message)) {
    greet(link, *hello);
  } else {
    expel(link);
  }
}

// A lease on an unknown job needs no answer: the Withdraw that takes it back is on its way.
void WorkerCore::from_broker(Message& message) {
  broker_.heard();
  if (auto* const lease = std::get_if<Lease>(&message)) {
    if (JobRunner* const job = find_job(lease->task.key.job)) job->accept(std::move(*lease));
  } else if (const auto* revoke = std::get_if<Revoke>(&message)) {
    if (JobRunner* const job = find_job(revoke->key.job)) job->revoke(revoke->key);
  }
}

void WorkerCore::from_client(LinkId link, Message& message) {
  const auto own_job = [&](JobId id) {
    JobRunner* const job = find_job(id);
    return job != nullptr && job->client() == link ? job : nullptr;
  };
  std::visit(Overloaded{
                 [&](OpenJob& job) { open_job(link, std::move(job)); },
                 [&](CloseJob& close) {
                   if (own_job(close.job) != nullptr) close_job(close.job);
                 },
                 [&](Release& release) {
                   if (JobRunner* const job = own_job(release.job)) {
                     job->slots().release(release.slot, release.reusable, out_);
                   }
                 },
                 [&](CloseLane& lane) {
                   if (JobRunner* const job = own_job(lane.job))
                     job->close_lane(lane.iterator, out_);
                 },
                 [&](Inspect& request) {
                   if (JobRunner* const job = own_job(request.key.job)) job->inspect(request, out_);
                 },
                 [&](AskMetrics&) {
                   out_.emplace_back(Send{link, Metrics{readings()}});
                 },
                 [&](auto& /*unexpected*/) { expel(link); },
             },
             message);
}

void WorkerCore::from_executor(JobRunner& job, LinkId link, Message& message) {
  auto* const result = std::get_if<Result>(&message);
  if (result != nullptr && job.expects(link, *result)) {
    job.deliver(link, std::move(*result), out_);
  } else if (auto* const output = std::get_if<Output>(&message)) {
    out_.emplace_back(Send{job.client(), Output{job.offer().job, std::move(output->record)}});
  } else if (auto* const answer = std::get_if<Whereabouts>(&message)) {
    job.report(link, std::move(*answer), out_);
  } else {
    expel(link);
  }
}

void WorkerCore::from_template(JobRunner& job, LinkId link, Message& message) {
  if (const auto* threads = std::get_if<Threads>(&message)) {
    job.ancestry().hear(link, *threads, out_);
  } else if (auto* const answer = std::get_if<Whereabouts>(&message)) {
    if (JobRunner* const asker = find_job(answer->key.job))
      asker->report(link, std::move(*answer), out_);
  } else {
    expel(link);
  }
}

// A restarted worker has its predecessor's address, and must not be mistaken for it.
void WorkerCore::greet(LinkId link, const Hello& hello) {
  const LinkId stale = hello.addressee == config_.incarnation ? clients_.admit(link, hello) : link;
  if (stale != kNoLink) expel(stale);
}

void WorkerCore::lose(const LinkDown& loss) {
  if (broker_.is(loss.link)) {
    broker_.lost();
  } else if (JobRunner* const job = job_of_executor(loss.link)) {
    ++executor_deaths_;
    job->bury(loss, out_);
  } else if (JobRunner* const heir = job_of_template(loss.link)) {
    heir->ancestry().bury(loss, out_);
  } else {
    clients_.forget(loss.link);
    std::vector<JobId> orphans;
    for (const auto& [id, runner] : jobs_) {
      if (runner.client() == loss.link) orphans.push_back(id);
    }
    for (const JobId id : orphans) close_job(id);
  }
}

void WorkerCore::expel(LinkId link) {
  out_.emplace_back(Close{link});
  lose({link, "sent an unexpected message"});
}

void WorkerCore::tick() {
  const bool redialled = broker_.tick(counters_.last_link, out_);
  for (auto& [id, job] : jobs_) {
    job.slots().retire_idle(out_);
    if (!redialled) continue;
    job.void_leases();
    broker_.send(job.offer(), out_);
  }
}

void WorkerCore::open_job(LinkId client, OpenJob job) {
  const JobId id = job.job;
  job.executors = std::clamp(job.executors, 1U, config_.executors);
  const Ancestry* kin = nullptr;
  for (auto& [other_id, other] : jobs_) {
    if (other.client() == client && other.ancestry().job().interpreter == job.interpreter) {
      kin = &other.ancestry();
    }
  }
  const auto [place, is_new] = jobs_.try_emplace(id, Ancestry(std::move(job), kin), client);
  if (is_new) {
    broker_.send(place->second.offer(), out_);
  } else {
    expel(client);
  }
}

void WorkerCore::close_job(JobId id) {
  jobs_.extract(id).mapped().close(out_);
  broker_.send(Withdraw{id}, out_);
}

void WorkerCore::report_finished() {
  for (auto& [id, job] : jobs_) {
    for (const LeaseId lease : job.take_finished()) broker_.send(Finished{lease}, out_);
  }
}

void WorkerCore::start_tasks() {
  for (std::size_t running = total(&JobRunner::running); running < config_.executors; ++running) {
    JobRunner* neediest = nullptr;
    for (auto& [id, job] : jobs_) {
      job.prepare(counters_, out_);
      if (job.can_start() && (neediest == nullptr || job.claim() < neediest->claim()))
        neediest = &job;
    }
    if (neediest == nullptr) return;
    neediest->start_next(counters_, out_);
  }
}

JobRunner* WorkerCore::find_job(JobId id) {
  const auto found = jobs_.find(id);
  return found != jobs_.end() ? &found->second : nullptr;
}

JobRunner* WorkerCore::job_of_executor(LinkId link) {
  for (auto& [id, job] : jobs_) {
    if (job.has_executor(link)) return &job;
  }
  return nullptr;
}

JobRunner* WorkerCore::job_of_template(LinkId link) {
  for (auto& [id, job] : jobs_) {
    if (job.ancestry().has(link)) return &job;
  }
  return nullptr;
}

std::size_t WorkerCore::total(std::size_t (JobRunner::*count)() const) const {
  std::size_t sum = 0;
  for (const auto& [id, job] : jobs_) sum += (job.*count)();
  return sum;
}

}  // namespace feedline::worker
