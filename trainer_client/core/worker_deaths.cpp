#include "trainer_client/core/worker_deaths.hpp"

#include <algorithm>

namespace feedline::client {

using namespace protocol;

void WorkerDeaths::list(const WorkerJoined& worker) {
  listed_.insert(worker.worker);
  note_alive(worker.worker);
  for (Loss& loss : doubts_) loss.was_silent &= loss.worker.endpoint != worker.endpoint;
}

void WorkerDeaths::note_alive(Incarnation worker) {
  std::erase_if(doubts_, [&](const Loss& loss) { return loss.worker.worker == worker; });
}

void WorkerDeaths::lose_broker() {
  listed_.clear();
  if (has_had_broker_) regrouping_ticks_ = kSilenceLimitTicks;
}

std::vector<WorkerDeaths::Loss> WorkerDeaths::tick(bool broker_is_up) {
  ++now_;
  while (!recent_.empty() && now_ - recent_.front() > kRecentTicks) recent_.pop_front();
  if (!broker_is_up) return {};
  has_had_broker_ = true;
  regrouping_ticks_ = std::max(regrouping_ticks_ - 1, 0);
  std::vector<Loss> deaths;
  for (Loss& loss : std::exchange(doubts_, {})) {
    if (listed_.contains(loss.worker.worker)) {
      if (++loss.ticks > kSilenceLimitTicks + kAbsenceTicks) continue;
    } else if (++loss.absent_ticks >= kAbsenceTicks && regrouping_ticks_ == 0) {
      recent_.push_back(now_);
      deaths.push_back(std::move(loss));
      continue;
    }
    doubts_.push_back(std::move(loss));
  }
  return deaths;
}

bool WorkerDeaths::has_doubts_about(const TaskKey& key) const {
  return std::ranges::any_of(
      doubts_, [&](const Loss& loss) { return loss.trial && loss.trial->key == key; });
}

void WorkerDeaths::explain(std::size_t deaths) {
  recent_.resize(recent_.size() - std::min(deaths, recent_.size()));
}

}  // namespace feedline::client
