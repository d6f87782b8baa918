#pragma once

#include <chrono>
#include <memory>

#include "trainer_client/monitoring/monitor.hpp"

namespace feedline::client {

// Divides one iterator's time between the trainer's own work and its waiting, and notices stalls.
class Stopwatch {
 public:
  // Waits are cut up so that Ctrl-C, warnings and the wait metric stay live.
  static constexpr std::chrono::milliseconds kSlice{100};

  Stopwatch(std::shared_ptr<Monitor> monitor, protocol::Time warning_period)
      : monitor_(std::move(monitor)), warning_period_(warning_period) {}

  // The trainer asks for a batch. Throws Error if the loader is closed.
  void start();

  // A slice has passed without one. True once for each warning period.
  bool is_stalled();
  protocol::Time stalled() const { return stalled_; }

  // The wait is over. With no samples, it ended in an error or in a batch that was wholly skipped.
  void stop(std::uint64_t samples, protocol::Time device_wait = {});

  // A wait for a later stage of a batch is over. The batch has been counted already.
  void pause() {
    stop(0);
    has_delivered_ = true;
  }

 private:
  protocol::Time lap();

  std::shared_ptr<Monitor> monitor_;
  protocol::Time warning_period_;
  protocol::Time mark_{};
  bool has_delivered_ = false;  // At the mark.
  protocol::Time stalled_{};    // On the present batch.
  int warnings_ = 0;
};

}  // namespace feedline::client
