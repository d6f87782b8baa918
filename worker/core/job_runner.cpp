#include "worker/core/job_runner.hpp"

#include <utility>

namespace feedline::worker {

using namespace protocol;

// More slots than two iterators' widest windows hold, so that only kept batches reach the limit.
JobRunner::JobRunner(OpenJob job, LinkId client)
    : job_(std::move(job)), client_(client), slots_(32 * (std::size_t{job_.executors} + 1)) {}

void JobRunner::accept(Lease lease) {
  for (auto& [link, attempt] : executors_) {
    if (attempt && attempt->run.task.key == lease.task.key) {
      attempt->lease = lease.id;
      return;
    }
  }
  revoke(lease.task.key);
  queue_.push_back({lease.id, Run{std::move(lease.task), {}}});
}

void JobRunner::revoke(const TaskKey& key) {
  std::erase_if(queue_, [&](const Attempt& attempt) { return attempt.run.task.key == key; });
}

void JobRunner::void_leases() {
  queue_.clear();
  for (auto& [link, attempt] : executors_) {
    if (attempt) attempt->lease = 0;
  }
}

void JobRunner::start_next(Counters& counters, Effects& out) {
  const LinkId executor = idle_executor(counters, out);
  Attempt& attempt = executors_[executor].emplace(std::move(queue_.front()));
  queue_.pop_front();
  ++running_;
  attempt.run.slot = slots_.acquire(executor);
  attempt.run.fresh_slot = ++counters.last_slot;
  Run run = attempt.run;
  run.attachment = slots_.introduce(run.slot, executor);
  out.emplace_back(Send{executor, std::move(run)});
}

LinkId JobRunner::idle_executor(Counters& counters, Effects& out) {
  for (const auto& [link, attempt] : executors_) {
    if (!attempt) return link;
  }
  const LinkId link = ++counters.last_link;
  out.emplace_back(Dial{link, std::string(kExecutorEndpoint)});
  out.emplace_back(Send{link, job_});
  return link;
}

bool JobRunner::expects(LinkId executor, const Result& result) const {
  const std::optional<Attempt>& attempt = executors_.at(executor);
  if (!attempt || attempt->run.task.key != result.key) return false;
  if (result.slot == attempt->run.fresh_slot) return result.attachment != nullptr;
  return result.slot == kNoSlot || result.slot == attempt->run.slot;
}

LeaseId JobRunner::deliver(LinkId executor, Result result, Effects& out) {
  const Attempt attempt = *std::exchange(executors_.at(executor), std::nullopt);
  --running_;
  const SlotId slot = result.slot;
  if (slot == attempt.run.fresh_slot) {
    slots_.retire(attempt.run.slot, out);  // It was too small.
    slots_.add(slot, std::move(result.attachment), executor);
  } else if (slot == kNoSlot) {
    slots_.put_back(attempt.run.slot);
  }
  result.attachment = slots_.introduce(slot, client_);
  out.emplace_back(Send{client_, std::move(result)});
  slots_.lend(slot, out);
  return attempt.lease;
}

LeaseId JobRunner::bury(const LinkDown& death, Effects& out) {
  std::optional<Attempt> attempt = std::move(executors_.extract(death.link).mapped());
  if (!attempt) return 0;
  --running_;
  slots_.retire(attempt->run.slot, out);

  const bool same_sample = death.sample && death.sample == attempt->suspect;
  attempt->suspect = death.sample;
  if (++attempt->deaths == kMaxDeaths) {
    const std::string story =
        std::string(death.faulted ? "its executor failed: " : "its executor ") + death.reason +
        " (" + std::to_string(kMaxDeaths) + " tries)";
    if (!same_sample) {
      Result result{attempt->run.task.key, {}};
      result.outcome.error = Failure{std::nullopt, "a batch could not be made: " + story +
                                                       "; if memory is short, lower num_workers, "
                                                       "batch_size or prefetch_bytes"};
      out.emplace_back(Send{client_, std::move(result)});
      return attempt->lease;
    }
    attempt->run.condemned.push_back({death.sample, story});
    attempt->deaths = 0;
  }
  queue_.push_front(std::move(*attempt));
  return 0;
}

void JobRunner::close(Effects& out) {
  for (const auto& [link, attempt] : executors_) out.emplace_back(Close{link});
  slots_.retire_all(out);
}

}  // namespace feedline::worker
