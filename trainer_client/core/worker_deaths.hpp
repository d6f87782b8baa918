#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "actors/protocol/events.hpp"

namespace feedline::client {

// Tells which of the workers whose links have broken have died. One has if the broker has lost it
// too, and it has had the time to come back to either.
class WorkerDeaths {
 public:
  static constexpr int kAbsenceTicks = 6;    // One that is alive redials within a tick.
  static constexpr int kRecentTicks = 2400;  // Ten minutes.

  struct Loss {
    protocol::WorkerJoined worker;
    std::optional<protocol::Step> trial = {};  // What it was doing, if it was running a trial.
    bool was_silent = false;  // Before its link broke, as a worker is that has been cut off.
    int ticks = 0;            // These two count only while there is a broker.
    int absent_ticks = 0;
  };

  // A silent worker in whose place another has started was not merely cut off.
  void list(const protocol::WorkerJoined& worker) {
    listed_.insert(worker.worker);
    note_alive(worker.worker);
    for (Loss& loss : doubts_) loss.was_silent &= loss.worker.endpoint != worker.endpoint;
  }
  void unlist(protocol::Incarnation worker) { listed_.erase(worker); }

  void note_alive(protocol::Incarnation worker) {
    std::erase_if(doubts_, [&](const Loss& loss) { return loss.worker.worker == worker; });
  }

  // Workers may take until their own silence limit to find a new broker.
  void lose_broker() {
    listed_.clear();
    if (has_had_broker_) regrouping_ticks_ = protocol::kSilenceLimitTicks;
  }

  void lose(Loss loss) { doubts_.push_back(std::move(loss)); }

  // Gives the losses that have just proved to be deaths.
  std::vector<Loss> tick(bool broker_is_up) {
    ++now_;
    while (!recent_.empty() && now_ - recent_.front() > kRecentTicks) recent_.pop_front();
    if (!broker_is_up) return {};
    has_had_broker_ = true;
    regrouping_ticks_ = std::max(regrouping_ticks_ - 1, 0);
    std::vector<Loss> deaths;
    for (Loss& loss : std::exchange(doubts_, {})) {
      if (listed_.contains(loss.worker.worker)) {
        if (++loss.ticks > protocol::kSilenceLimitTicks + kAbsenceTicks) continue;
      } else if (++loss.absent_ticks >= kAbsenceTicks && regrouping_ticks_ == 0) {
        recent_.push_back(now_);
        deaths.push_back(std::move(loss));
        continue;
      }
      doubts_.push_back(std::move(loss));
    }
    return deaths;
  }

  bool has_doubts() const { return !doubts_.empty(); }
  bool has_doubts_about(const protocol::TaskKey& key) const {
    return std::ranges::any_of(
        doubts_, [&](const Loss& loss) { return loss.trial && loss.trial->key == key; });
  }

  // The deaths within kRecentTicks for which no cause has been found.
  std::size_t unexplained() const { return recent_.size(); }
  void explain(std::size_t deaths) {
    recent_.resize(recent_.size() - std::min(deaths, recent_.size()));
  }

 private:
  std::set<protocol::Incarnation> listed_;
  std::vector<Loss> doubts_;
  std::deque<std::int64_t> recent_;
  std::int64_t now_ = 0;
  bool has_had_broker_ = false;
  int regrouping_ticks_ = 0;
};

}  // namespace feedline::client
