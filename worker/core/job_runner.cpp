#include "worker/core/job_runner.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace feedline::worker {

using namespace protocol;

namespace {

constexpr std::size_t kRememberedLanes = 1024;

bool lacks_input(const Task& task) { return task.input_bytes > 0 && !task.input; }

}  // namespace

// More slots than two iterators' longest queues hold, so that only kept batches reach the limit.
JobRunner::JobRunner(JobTemplates templates, LinkId client, bool is_remote,
                     DismissedExecutors& dismissed)
    : templates_(std::move(templates)),
      client_(client),
      is_remote_(is_remote),
      dismissed_(&dismissed),
      clearance_(is_remote && job().lost_workers >= kLossesBeforeTrial
                     ? Clearance::kAwaitsPermission
                     : Clearance::kFree),
      slots_(32 * (std::size_t{job().executors} + 1)) {}

bool JobRunner::start_loading() {
  return clearance_ == Clearance::kFree && !std::exchange(has_started_loading_, true);
}

bool JobRunner::lacks_parts() const {
  return std::ranges::count(job().attachments, Attachment()) > 0;
}

// If the templates keep dying it is offered too, so that its tasks fail with the cause.
bool JobRunner::become_ready(Counters& counters, Effects& out) {
  if (is_offered_ || !has_started_loading_ || lacks_parts()) return false;
  is_offered_ = !is_remote_ || templates_.prepare(counters.last_link, out) || templates_.is_ready();
  if (is_offered_ && is_remote_) out.emplace_back(Send{client_, Loaded{job().job}});
  return is_offered_;
}

void JobRunner::accept(Lease lease, Effects& out) {
  const std::uint64_t iterator = lease.task.key.iterator;
  if (iterator <= last_stopped_ || closed_lanes_.contains(iterator)) return finish(lease.id);
  for (auto& [link, executor] : executors_) {
    if (executor.attempt && executor.attempt->run.task.key == lease.task.key) {
      executor.attempt->lease = lease.id;
      return;
    }
  }
  revoke(lease.task.key);
  if (lease.task.input_bytes > 0) out.emplace_back(Send{client_, WantInput{lease.task.key}});
  const bool is_suspect = lease.task.lost_workers >= kLossesBeforeTrial;
  if (is_suspect) out.emplace_back(Send{client_, WantTrial{lease.task.key}});
  queue_.push_back({lease.id, Run{std::move(lease.task), {}},
                    is_suspect ? Clearance::kAwaitsPermission : Clearance::kFree});
}

void JobRunner::allow(AllowTrial terms) {
  Clearance allowed = terms.is_retrial ? Clearance::kAwaitsRetrial : Clearance::kAwaitsTrial;
  if (!terms.is_needed) allowed = Clearance::kFree;
  if (terms.key == loading_of(job().job) && clearance_ == Clearance::kAwaitsPermission)
    clearance_ = allowed;
  for (Attempt& attempt : queue_) {
    if (attempt.run.task.key != terms.key || attempt.clearance != Clearance::kAwaitsPermission)
      continue;
    attempt.clearance = allowed;
    attempt.run.fatal_steps = std::move(terms.fatal_steps);
    return;
  }
}

std::optional<JobRunner::Suspect> JobRunner::suspect() const {
  if (clearance_ >= Clearance::kAwaitsTrial) {
    return Suspect{loading_of(job().job), 0, job().lost_workers,
                   clearance_ == Clearance::kAwaitsRetrial};
  }
  if (queue_.empty() || queue_.front().clearance < Clearance::kAwaitsTrial) return std::nullopt;
  const Attempt& next = queue_.front();
  return Suspect{next.run.task.key, next.lease, next.run.task.lost_workers,
                 next.clearance == Clearance::kAwaitsRetrial};
}

void JobRunner::free_suspect(bool is_on_trial) {
  if (std::exchange(clearance_, Clearance::kFree) != Clearance::kFree) return;
  queue_.front().clearance = Clearance::kFree;
  queue_.front().run.is_on_trial = is_on_trial;
}

bool JobRunner::has_in_hand(const TaskKey& freed) const {
  if (freed == loading_of(job().job)) return !is_offered_;
  const auto is_it = [&](const Attempt& attempt) {
    return attempt.run.task.key == freed && attempt.clearance == Clearance::kFree;
  };
  return (!queue_.empty() && is_it(queue_.front())) ||
         std::ranges::any_of(executors_, [&](const auto& entry) {
           return entry.second.attempt && is_it(*entry.second.attempt);
         });
}

bool JobRunner::is_busy() const {
  return running_ > 0 || templates_.is_starting() || (has_started_loading_ && lacks_parts());
}

void JobRunner::take_input(Input input, Effects& out) {
  const auto waiting = std::ranges::find_if(queue_, [&](const Attempt& attempt) {
    return attempt.run.task.key == input.key && lacks_input(attempt.run.task);
  });
  if (waiting == queue_.end()) return;
  if (input.attachment && input.bytes == waiting->run.task.input_bytes) {
    waiting->run.task.input = std::move(input.attachment);
  } else {
    fail(*waiting, "its input did not come", out);
    queue_.erase(waiting);
  }
}

void JobRunner::revoke(const TaskKey& key) {
  std::erase_if(queue_, [&](const Attempt& attempt) { return attempt.run.task.key == key; });
}

void JobRunner::void_leases() {
  queue_.clear();
  for (auto& [link, executor] : executors_) {
    if (executor.attempt) executor.attempt->lease = 0;
  }
}

void JobRunner::prepare(Counters& counters, Effects& out) {
  if (templates_.is_ready() || !has_room() || executor_for(queue_.front().run.task) != kNoLink)
    return;
  if (const auto explanation = templates_.prepare(counters.last_link, out)) {
    for (const Attempt& attempt : std::exchange(queue_, {})) fail(attempt, *explanation, out);
  }
}

// A lane's executor is busy here only with a stale copy of an earlier task, which it answers at
// once.
bool JobRunner::can_start() const {
  if (!has_room() || lacks_input(queue_.front().run.task)) return false;
  const LinkId link = executor_for(queue_.front().run.task);
  return link != kNoLink ? !executors_.at(link).attempt : templates_.is_ready();
}

void JobRunner::start_next(Counters& counters, Effects& out) {
  LinkId link = executor_for(queue_.front().run.task);
  if (link == kNoLink) link = start_executor(queue_.front().run.task, counters, out);
  Executor& executor = executors_.at(link);
  Attempt& attempt = executor.attempt.emplace(std::move(queue_.front()));
  queue_.pop_front();
  ++running_;
  attempt.run.slot = slots_.acquire(link);
  attempt.run.fresh_slot = ++counters.last_slot;
  attempt.run.executor_number = executor.executor_number;
  Run run = attempt.run;
  if (run.task.input) {
    out.emplace_back(Send{link, Input{run.task.key, run.task.input_bytes, run.task.input}});
  }
  run.attachment = slots_.introduce(run.slot, link);
  out.emplace_back(Send{link, std::move(run)});
}

LinkId JobRunner::executor_for(const Task& task) const {
  for (const auto& [link, executor] : executors_) {
    if (task.in_lane ? executor.lane == task.key.iterator : !executor.lane && !executor.attempt) {
      return link;
    }
  }
  return kNoLink;
}

LinkId JobRunner::start_executor(const Task& task, Counters& counters, Effects& out) {
  std::set<std::uint32_t> taken;
  for (const auto& [link, executor] : executors_) taken.insert(executor.executor_number);
  const auto [link, parent] = templates_.start_executor(counters.last_link, out);
  Executor& started = executors_[link] = {parent};
  if (task.in_lane) started.lane = task.key.iterator;
  started.has_opened_lane = task.in_lane && task.key.number == 0;
  while (taken.contains(started.executor_number)) ++started.executor_number;
  return link;
}

JobRunner::Executor JobRunner::remove(LinkId executor, Effects& out) {
  Executor removed = std::move(executors_.extract(executor).mapped());
  slots_.forget(executor);
  if (removed.attempt) {
    --running_;
    slots_.retire(removed.attempt->run.slot, out);
  }
  return removed;
}

// A native executor has nothing to finish.
void JobRunner::dismiss(LinkId executor, Effects& out) {
  const Executor removed = remove(executor, out);
  if (removed.attempt) finish(removed.attempt->lease);
  if (is_native()) {
    out.emplace_back(Close{executor});
  } else {
    dismissed_->dismiss(executor, client_, status(removed, false), out);
  }
}

void JobRunner::drop_queued(std::uint64_t first_iterator, std::uint64_t last_iterator) {
  std::erase_if(queue_, [&](const Attempt& attempt) {
    const std::uint64_t iterator = attempt.run.task.key.iterator;
    if (iterator < first_iterator || iterator > last_iterator) return false;
    finish(attempt.lease);
    return true;
  });
}

ExecutorStatus JobRunner::status(const Executor& executor, bool is_alive) const {
  return {job().job, executor.pid, executor.lane.value_or(0), is_alive};
}

// A process id means nothing on another host.
void JobRunner::note_pid(LinkId executor, std::uint64_t pid, Effects& out) {
  if (is_remote_ || is_native()) return;
  Executor& started = executors_.at(executor);
  started.pid = pid;
  out.emplace_back(Send{client_, status(started, true)});
}

bool JobRunner::expects(LinkId executor, const Result& result) const {
  const std::optional<Attempt>& attempt = executors_.at(executor).attempt;
  if (!attempt || attempt->run.task.key != result.key) return false;
  if (result.slot == attempt->run.fresh_slot) return result.attachment != nullptr;
  return result.slot == kNoSlot || result.slot == attempt->run.slot;
}

std::uint32_t JobRunner::deliver(LinkId executor, Result result, Effects& out) {
  const Attempt attempt = *std::exchange(executors_.at(executor).attempt, std::nullopt);
  --running_;
  const SlotId slot = result.slot;
  if (slot == attempt.run.fresh_slot) {
    slots_.retire(attempt.run.slot, out);  // It was too small, or the job's code has kept it.
    slots_.add(slot, std::move(result.attachment), executor);
  } else if (slot == kNoSlot) {
    slots_.put_back(attempt.run.slot);
  }
  result.outcome.lane_opener = executors_.at(executor).has_opened_lane ? executor : kNoLink;
  if (result.outcome.executor_spent) dismiss(executor, out);
  result.attachment = is_remote_ ? slots_.memory(slot) : slots_.introduce(slot, client_);
  out.emplace_back(Send{client_, std::move(result)});
  slots_.lend(slot, out);
  templates_.note_success();
  finish(attempt.lease);
  return attempt.run.task.batches;
}

bool JobRunner::handle_death(const LinkDown& death, Effects& out) {
  Executor dead = remove(death.link, out);
  if (dead.pid != 0) out.emplace_back(Send{client_, status(dead, false)});
  if (death.fork_failed) templates_.handle_death({dead.parent, death.reason}, out);
  const std::size_t queued_before = queued();
  if (dead.attempt) retry(std::move(*dead.attempt), death, out);
  return queued() > queued_before;
}

void JobRunner::retry(Attempt attempt, const LinkDown& death, Effects& out) {
  if (!death.fork_failed) {
    const bool same_sample = death.sample && death.sample == attempt.suspect;
    attempt.suspect = death.sample;
    if (death.timed_out || ++attempt.deaths == kMaxDeaths) {
      const std::string explanation =
          "its executor " + describe_death(death, death.timed_out ? 1 : kMaxDeaths);
      if (!same_sample && !death.timed_out) {
        return fail(attempt,
                    "a batch could not be made; if memory is short, lower num_workers, batch_size "
                    "or prefetch_bytes: " +
                        explanation,
                    out);
      }
      attempt.run.fatal_steps.push_back({death.sample, explanation});
      attempt.deaths = 0;
    }
  }
  queue_.push_front(std::move(attempt));
}

void JobRunner::fail(const Attempt& attempt, std::string message, Effects& out) {
  Result result{attempt.run.task.key, {}};
  result.outcome.error = Failure{std::nullopt, std::move(message)};
  out.emplace_back(Send{client_, std::move(result)});
  finish(attempt.lease);
}

void JobRunner::finish(LeaseId lease) {
  if (lease != 0) finished_.push_back(lease);
}

// A lease that is late beyond memory makes a new executor, whose result has the lane closed again.
void JobRunner::close_lane(std::uint64_t iterator, Effects& out) {
  const LinkId link = executor_for({.key = {job().job, iterator}, .indices = {}, .in_lane = true});
  if (link != kNoLink) dismiss(link, out);
  drop_queued(iterator, iterator);
  closed_lanes_.insert(iterator);
  if (closed_lanes_.size() > kRememberedLanes) closed_lanes_.erase(closed_lanes_.begin());
}

void JobRunner::wind_down(std::uint64_t last_iterator, Effects& out) {
  last_stopped_ = std::max(last_stopped_, last_iterator);
  drop_queued(0, last_iterator);
  for (auto next = executors_.begin(); next != executors_.end();) {
    const auto& [link, executor] = *next++;
    const std::uint64_t iterator =
        executor.attempt ? executor.attempt->run.task.key.iterator : executor.lane.value_or(0);
    if (iterator <= last_iterator) dismiss(link, out);
  }
}

void JobRunner::dismiss_idle(bool spares_lanes, Effects& out) {
  for (auto next = executors_.begin(); next != executors_.end();) {
    const auto& [link, executor] = *next++;
    if (!executor.attempt && !(spares_lanes && executor.lane)) dismiss(link, out);
  }
}

void JobRunner::inspect(const Inspect& request, Effects& out) const {
  LinkId blocker = templates_.starting();
  for (const auto& [link, executor] : executors_) {
    if (executor.attempt && (blocker == kNoLink || executor.attempt->run.task.key == request.key)) {
      blocker = link;
    }
  }
  if (blocker != kNoLink) out.emplace_back(Send{blocker, request});
}

void JobRunner::report(LinkId process, Activity answer, Effects& out) const {
  const auto executor = executors_.find(process);
  if (executor == executors_.end()) {
    answer.doing = Activity::Doing::kStarting;
  } else if (const auto& attempt = executor->second.attempt;
             !attempt || attempt->run.task.key != answer.key) {
    answer.doing = Activity::Doing::kAnotherTask;
  }
  out.emplace_back(Send{client_, std::move(answer)});
}

void JobRunner::close(Effects& out) {
  while (!executors_.empty()) dismiss(executors_.begin()->first, out);
  templates_.close(out);
  slots_.retire_all(out);
}

}  // namespace feedline::worker
