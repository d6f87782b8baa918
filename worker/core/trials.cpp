#include "worker/core/trials.hpp"

#include <algorithm>
#include <utility>

namespace feedline::worker {

using namespace protocol;

namespace {

int patience_ticks(const JobRunner::Suspect& suspect) {
  return Trials::kPatienceTicks << std::min(suspect.lost_workers - kLossesBeforeTrial,
                                            Trials::kMostDoublings);
}

}  // namespace

void Trials::advance(bool is_draining, Effects& out) {
  if (trial_ && !jobs_->contains(trial_->suspect.key.job)) trial_.reset();
  if (!trial_) return begin(is_draining, out);
  const JobRunner::Suspect& suspect = trial_->suspect;
  if (is_draining || trial_->ticks > patience_ticks(suspect) ||
      !jobs_->at(suspect.key.job).has_in_hand(suspect.key)) {
    end(out);
  }
}

// By the pings, the client tells a death from a cut in the network.
void Trials::tick(Effects& out) {
  if (trial_) {
    ++trial_->ticks;
    out.emplace_back(Send{trial_->client, Ping{}});
  } else if (clearing_ticks_) {
    ++*clearing_ticks_;
  }
}

bool Trials::admits(const JobRunner& job) const {
  if (!trial_) return !clearing_ticks_;
  return trial_->phase == Trial::Phase::kRunning && job.offer().job == trial_->suspect.key.job &&
         job.running() == 0;
}

void Trials::hear(LinkId executor, const Step& step, Effects& out) {
  if (!trial_ || trial_->suspect.key != step.key) {
    out.emplace_back(Send{executor, Proceed{step.key}});
    return;
  }
  trial_->waiting = executor;
  trial_->ticks = 0;
  if (trial_->phase != Trial::Phase::kEnding) tell(step, out);
}

void Trials::hear(LinkId client, const Proceed& answer, Effects& out) {
  if (!trial_ || trial_->client != client || trial_->suspect.key != answer.key) return;
  if (trial_->unanswered == 0 || --trial_->unanswered > 0) return;
  JobRunner& job = jobs_->at(answer.key.job);
  if (const LinkId executor = std::exchange(trial_->waiting, kNoLink); job.has_executor(executor)) {
    out.emplace_back(Send{executor, answer});
  }
  if (trial_->phase == Trial::Phase::kEnding) {
    trial_.reset();
  } else {
    trial_->phase = Trial::Phase::kRunning;
  }
}

void Trials::begin(bool is_draining, Effects& out) {
  JobRunner* next = nullptr;
  JobRunner::Suspect suspect;
  for (auto& [id, job] : *jobs_) {
    if (const auto own = job.suspect(); own && (next == nullptr || own->lease < suspect.lease)) {
      next = &job;
      suspect = *own;
    }
  }
  if (next == nullptr) return clearing_ticks_.reset();

  // What idle executors hold may be why the memory ran out.
  if (suspect.is_retrial && !is_draining) {
    for (auto& [id, job] : *jobs_) job.dismiss_idle(/*spares_lanes=*/true, out);
  }
  const bool is_alone = is_vacant() && !is_draining;
  if (is_alone || !clearing_ticks_) clearing_ticks_ = 0;
  if (!is_alone && !is_draining && *clearing_ticks_ <= patience_ticks(suspect)) return;

  trial_ = {suspect, next->client()};
  next->free_suspect(/*is_on_trial=*/is_alone);
  if (is_alone) {
    tell(Step{suspect.key}, out);
  } else {
    end(out);
  }
}

bool Trials::is_vacant() const {
  return dismissed_->empty() &&
         std::ranges::none_of(*jobs_, [](const auto& entry) { return entry.second.is_busy(); });
}

void Trials::tell(Message message, Effects& out) {
  ++trial_->unanswered;
  out.emplace_back(Send{trial_->client, std::move(message)});
}

// Nothing else starts until the client has heard, and by then it has the suspect's result.
void Trials::end(Effects& out) {
  if (std::exchange(trial_->phase, Trial::Phase::kEnding) != Trial::Phase::kEnding) {
    tell(EndTrial{trial_->suspect.key}, out);
  }
}

}  // namespace feedline::worker
