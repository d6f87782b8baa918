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
                                            .executors = config.executors,
                                            .name = config.name}) {}

Effects WorkerCore::handle(Event event, Time now) {
  meters_.pass_time(now - std::exchange(last_event_, now).value_or(now), load());
  std::visit(Overloaded{
                 [&](Received& received) { receive(received.link, received.message); },
                 [&](const LinkDown& loss) { lose(loss); },
                 [&](Tick) { tick(); },
                 [&](Terminate) { terminate(); },
             },
             event);
  trials_.advance(draining_ticks_.has_value(), out_);
  offer_jobs();
  start_tasks();
  report_finished();
  if (!config_.is_shared && draining_ticks_ && dismissed_.empty()) out_.emplace_back(Exit{});
  return std::exchange(out_, {});
}

std::string WorkerCore::unready_reason() const {
  if (draining_ticks_) return "it is draining";
  if (broker_.is_up()) return "";
  return broker_.outage().value_or(Outage{"it has not joined its broker yet"}).message;
}

Meters::Load WorkerCore::load() const {
  // A private worker's only real limit is its jobs' own.
  const std::size_t executors = config_.is_shared ? config_.executors : total(&JobRunner::limit);
  return {executors, total(&JobRunner::running), total(&JobRunner::queued)};
}

void WorkerCore::receive(LinkId link, Message& message) {
  if (broker_.is(link)) {
    from_broker(message);
  } else if (JobRunner* const job = job_of_executor(link)) {
    from_executor(*job, link, message);
  } else if (JobRunner* const owner = job_of_template(link)) {
    from_template(*owner, link, message);
  } else if (dismissed_.has(link)) {
    dismissed_.hear(link, message, out_);
  } else if (clients_.contains(link)) {
    from_client(link, message);
  } else if (const auto* hello = std::get_if<Hello>(&message)) {
    greet(link, *hello);
  } else {
    drop_link(link, kOutOfPlace);
  }
}

// A lease on a job that is not on offer needs no answer: the Withdraw that takes it back is on its
// way.
void WorkerCore::from_broker(Message& message) {
  broker_.heard();
  if (auto* const lease = std::get_if<Lease>(&message)) {
    JobRunner* const job = find_job(lease->task.key.job);
    if (job != nullptr && job->is_offered()) job->accept(std::move(*lease), out_);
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
                 [&](Part& part) {
                   if (JobRunner* const job = own_job(part.job)) take_part(*job, part);
                 },
                 [&](Input& input) {
                   if (JobRunner* const job = own_job(input.key.job))
                     job->take_input(std::move(input), out_);
                 },
                 [&](AllowTrial& terms) {
                   if (JobRunner* const job = own_job(terms.key.job)) job->allow(std::move(terms));
                 },
                 [&](Proceed& answer) { trials_.hear(link, answer, out_); },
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
                 [&](WatchExits& request) {
                   JobRunner* const job = own_job(request.job);
                   if (job != nullptr && request.last_iterator != 0) {
                     job->wind_down(request.last_iterator, out_);
                   }
                   dismissed_.answer(link, request, out_);
                 },
                 [&](Inspect& request) {
                   if (JobRunner* const job = own_job(request.key.job)) job->inspect(request, out_);
                 },
                 [&](AskMetrics&) {
                   out_.emplace_back(Send{link, Metrics{metrics()}});
                 },
                 [&](auto& /*unexpected*/) { drop_link(link, kOutOfPlace); },
             },
             message);
}

void WorkerCore::from_executor(JobRunner& job, LinkId link, Message& message) {
  auto* const result = std::get_if<Result>(&message);
  if (result != nullptr && job.expects(link, *result)) {
    meters_.bytes += result->outcome.bytes;
    meters_.batches += job.deliver(link, std::move(*result), out_);
  } else if (auto* const output = std::get_if<Output>(&message)) {
    out_.emplace_back(Send{job.client(), Output{job.offer().job, std::move(output->record)}});
  } else if (auto* const answer = std::get_if<Activity>(&message)) {
    job.report(link, std::move(*answer), out_);
  } else if (const auto* hello = std::get_if<Hello>(&message)) {
    job.note_pid(link, hello->sender, out_);
  } else if (const auto* step = std::get_if<Step>(&message)) {
    trials_.hear(link, *step, out_);
  } else {
    drop_link(link);
  }
}

void WorkerCore::from_template(JobRunner& job, LinkId link, Message& message) {
  if (const auto* threads = std::get_if<Threads>(&message)) {
    job.templates().hear(link, *threads, out_);
  } else if (auto* const answer = std::get_if<Activity>(&message)) {
    if (JobRunner* const asker = find_job(answer->key.job))
      asker->report(link, std::move(*answer), out_);
  } else if (!std::holds_alternative<Hello>(message)) {
    drop_link(link);
  }
}

// A restarted worker has its predecessor's address, and must not be mistaken for it.
void WorkerCore::greet(LinkId link, const Hello& hello) {
  const LinkId stale = hello.addressee == config_.incarnation ? clients_.admit(link, hello) : link;
  if (stale != kNoLink) drop_link(stale);
  if (stale == link) return;
  if (clients_.is_overfull()) return drop_link(link, "it has its limit of trainers");
  out_.emplace_back(Send{link, Ping{}});
}

void WorkerCore::lose(const LinkDown& loss) {
  if (broker_.is(loss.link)) {
    broker_.lost(loss);
  } else if (JobRunner* const job = job_of_executor(loss.link)) {
    ++meters_.deaths;
    if (job->handle_death(loss, out_)) ++meters_.retries;
  } else if (JobRunner* const owner = job_of_template(loss.link)) {
    ++meters_.deaths;
    owner->templates().handle_death(loss, out_);
  } else if (dismissed_.has(loss.link)) {
    dismissed_.handle_exit(loss.link, out_);
  } else {
    clients_.forget(loss.link);
    std::vector<JobId> orphans;
    for (const auto& [id, runner] : jobs_) {
      if (runner.client() == loss.link) orphans.push_back(id);
    }
    for (const JobId id : orphans) close_job(id);
  }
}

void WorkerCore::drop_link(LinkId link, const std::string& fault) {
  out_.emplace_back(Close{link, fault});
  if (!fault.empty()) out_.emplace_back(Notice{"dropped a connection: " + fault});
  lose({link, "sent an unexpected message"});
}

void WorkerCore::tick() {
  if (config_.is_shared) report_outage();
  const bool redialled = broker_.tick(counters_.last_link, out_);
  if (redialled && draining_ticks_) broker_.send(Drain{}, out_);
  for (auto& [id, job] : jobs_) {
    job.slots().retire_idle(out_);
    if (!redialled) continue;
    job.void_leases();
    if (job.is_offered()) broker_.send(job.offer(), out_);
  }
  dismissed_.tick(out_);
  trials_.tick(out_);
  std::erase_if(parts_, [](const auto& entry) { return entry.second.expired(); });
  exit_if_done();
}

void WorkerCore::report_outage() {
  if (broker_.is_up()) {
    if (!std::exchange(has_joined_, true)) {
      out_.emplace_back(Notice{"joined the broker at " + broker_.endpoint(), false});
    }
    logged_outage_.clear();
  } else if (const std::optional<Outage> outage = broker_.outage()) {
    has_joined_ = false;
    if (outage->is_permanent) {
      out_.emplace_back(Exit{outage->message});
    } else if (std::exchange(logged_outage_, outage->message) != outage->message) {
      out_.emplace_back(Notice{outage->message});
    }
  }
}

// A private worker's trainer has gone, however abruptly, and only its executors' ends are awaited.
void WorkerCore::terminate() {
  if ((jobs_.empty() && dismissed_.empty()) || draining_ticks_) {
    out_.emplace_back(Exit{});
    return;
  }
  draining_ticks_ = 0;
  if (!config_.is_shared) {
    while (!jobs_.empty()) close_job(jobs_.begin()->first);
    return;
  }
  broker_.send(Drain{}, out_);
  out_.emplace_back(Notice{"finishing its tasks; a second signal ends it at once", false});
}

// A drained worker waits a whole tick, for leases that were on their way and for the broker to hear
// from clients of the last results. Then it dismisses its executors.
void WorkerCore::exit_if_done() {
  const bool is_idle = draining_ticks_ ? total(&JobRunner::undelivered) == 0 : jobs_.empty();
  idle_ticks_ = is_idle ? std::min(idle_ticks_, config_.idle_limit_ticks + 1) + 1 : 0;
  if (draining_ticks_) {
    if (++*draining_ticks_ > kDrainLimitTicks) {
      out_.emplace_back(Notice{"leaving its unfinished tasks to other workers"});
    } else {
      if (idle_ticks_ < 2) return;
      for (auto& [id, job] : jobs_) job.dismiss_idle(/*spares_lanes=*/false, out_);
      if (!dismissed_.empty()) return;
    }
    out_.emplace_back(Exit{});
  } else if (config_.idle_limit_ticks > 0 && idle_ticks_ > config_.idle_limit_ticks &&
             dismissed_.empty()) {
    out_.emplace_back(Notice{"exiting, as it has had no job for --exit-when-idle", false});
    out_.emplace_back(Exit{});
  }
}

void WorkerCore::open_job(LinkId client, OpenJob job) {
  const JobId id = job.job;
  if (jobs_.contains(id)) return drop_link(client);
  if (jobs_.size() == kMaxJobsPerWorker) {
    return drop_link(client,
                     "it has its limit of " + std::to_string(kMaxJobsPerWorker) + " open jobs");
  }
  if (job.parts.size() > kMaxAttachments) return drop_link(client, "a job has too many parts");
  job.executors = std::clamp(job.executors, 1U, config_.executors);
  const JobTemplates* sibling = nullptr;
  for (auto& [other_id, other] : jobs_) {
    if (other.client() == client && other.templates().can_share_libraries_with(job))
      sibling = &other.templates();
  }
  if (!job.parts.empty()) job.attachments.resize(job.parts.size());
  if (config_.is_shared && job.lost_workers >= kLossesBeforeTrial) {
    out_.emplace_back(Send{client, WantTrial{loading_of(id)}});
  }
  jobs_.try_emplace(id, JobTemplates(std::move(job), sibling), client, config_.is_shared,
                    dismissed_);
}

void WorkerCore::fetch_parts(JobRunner& job) {
  const OpenJob& open = job.templates().job();
  for (std::uint32_t number = 0; number < open.parts.size(); ++number) {
    if (Attachment known = parts_[open.parts[number].digest].lock()) {
      job.templates().supply(number, std::move(known));
    } else {
      out_.emplace_back(Send{job.client(), Want{open.job, number}});
    }
  }
}

// Several trainers may send the same part at once, and then only the first copy is kept.
void WorkerCore::take_part(JobRunner& job, const Part& part) {
  const std::vector<PartLabel>& labels = job.templates().job().parts;
  if (part.number >= labels.size() || part.bytes != labels[part.number].bytes || !part.attachment) {
    return drop_link(job.client(), "a part does not belong to its job");
  }
  std::weak_ptr<Memory>& known = parts_[labels[part.number].digest];
  if (known.expired()) known = part.attachment;
  job.templates().supply(part.number, known.lock());
}

void WorkerCore::offer_jobs() {
  for (auto& [id, job] : jobs_) {
    if (!trials_.admits(job)) continue;
    if (job.start_loading()) fetch_parts(job);
    if (job.become_ready(counters_, out_)) broker_.send(job.offer(), out_);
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
    JobRunner* next = nullptr;
    for (auto& [id, job] : jobs_) {
      if (!trials_.admits(job)) continue;
      job.prepare(counters_, out_);
      if (job.can_start() && (next == nullptr || job.claim() < next->claim())) next = &job;
    }
    if (next == nullptr) return;
    next->start_next(counters_, out_);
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
    if (job.templates().has(link)) return &job;
  }
  return nullptr;
}

std::size_t WorkerCore::total(std::size_t (JobRunner::*count)() const) const {
  std::size_t sum = 0;
  for (const auto& [id, job] : jobs_) sum += (job.*count)();
  return sum;
}

}  // namespace feedline::worker
