#include "trainer_client/monitoring/stopwatch.hpp"

#include <algorithm>
#include <utility>

#include "actors/system/host.hpp"
#include "feedline/error.hpp"

namespace feedline::client {

using protocol::Time;

void Stopwatch::start() {
  if (monitor_->is_closed) throw Error("the loader is closed");
  const Time away = lap();
  if (std::exchange(has_delivered_, false)) monitor_->meters.trainer_seconds += away.count();
}

bool Stopwatch::is_stalled() {
  const Time spent = lap();
  monitor_->meters.wait_seconds += spent.count();
  stalled_ += std::min<Time>(spent, 2 * kSlice);  // Time spent stopped is no stall.
  if (stalled_ < (warnings_ + 1) * warning_period_) return false;
  ++warnings_;
  return true;
}

void Stopwatch::stop(std::uint64_t samples, Time device_wait) {
  Meters& meters = monitor_->meters;
  meters.wait_seconds += (lap() - device_wait).count();
  meters.trainer_seconds += device_wait.count();
  stalled_ = {};
  warnings_ = 0;
  if (samples == 0) return;
  if (meters.batches++ == 0) meters.first_wait_seconds = meters.wait_seconds.load();
  meters.samples += samples;
  has_delivered_ = true;
}

Time Stopwatch::lap() {
  const Time now = sys::now();
  return now - std::exchange(mark_, now);
}

}  // namespace feedline::client
