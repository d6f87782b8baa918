#pragma once

#include <deque>
#include <optional>
#include <set>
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
  void list(const protocol::WorkerJoined& worker);
  void unlist(protocol::Incarnation worker) { listed_.erase(worker); }

  void note_alive(protocol::Incarnation worker);

  // Workers may take until their own silence limit to find a new broker.
  void lose_broker();
  void lose(Loss loss) { doubts_.push_back(std::move(loss)); }

  // Gives the losses that have just proved to be deaths.
  std::vector<Loss> tick(bool broker_is_up);
  bool has_doubts() const { return !doubts_.empty(); }
  bool has_doubts_about(const protocol::TaskKey& key) const;

  // The deaths within kRecentTicks for which no cause has been found.
  std::size_t unexplained() const { return recent_.size(); }
  void explain(std::size_t deaths);

 private:
  std::set<protocol::Incarnation> listed_;
  std::vector<Loss> doubts_;
  std::deque<std::int64_t> recent_;
  std::int64_t now_ = 0;
  bool has_had_broker_ = false;
  int regrouping_ticks_ = 0;
};

}  // namespace feedline::client
