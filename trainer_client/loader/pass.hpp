#pragma once

#include <memory>
#include <optional>

#include "trainer_client/loader/engine.hpp"
#include "trainer_client/loader/stopwatch.hpp"

namespace feedline::client {

// One trip through the loader's next epoch. One thread uses it at a time.
class Pass {
 public:
  explicit Pass(std::shared_ptr<Engine> engine);

  bool is_over() const { return !at_.feed; }
  Position position() const { return at_.position; }
  Stopwatch& stopwatch() { return stopwatch_; }

  // The host batch that poll() will give next, if it has come and is no error. It takes nothing.
  const Parcel* glimpse();

  // The next batch, or nothing if it has not come within a tenth of a second or was wholly skipped.
  // The wait is cut up so that Ctrl-C, warnings and the wait metric stay live. After an exception
  // it can be called again, and a batch that failed is passed over.
  std::optional<Parcel> poll(StreamHandle stream);

 private:
  std::optional<Parcel> take(std::chrono::milliseconds timeout, StreamHandle stream);
  bool is_current(const protocol::Outcome& outcome);
  void warn_of_stall();
  void advance(const protocol::Outcome& outcome);
  void account_for(protocol::Outcome& outcome, const std::string& worker);

  std::shared_ptr<Engine> engine_;
  Engine::Start at_;
  std::optional<Parcel> glimpsed_;
  bool saw_failure_ = false;
  protocol::Time checking_{};  // Spent in is_current().
  Stopwatch stopwatch_;
};

}  // namespace feedline::client
