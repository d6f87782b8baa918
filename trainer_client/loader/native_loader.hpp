#pragma once

#include <memory>
#include <mutex>

#include "trainer_client/loader/pool_job.hpp"
#include "trainer_client/monitoring/stopwatch.hpp"
#include "trainer_client/staging/stager.hpp"

namespace feedline::client {

// What feedline::Loader does for a C++ trainer. Python has an engine of its own, which shares every
// policy with this. Only monitor() and close() may be called beside another call.
class NativeLoader {
 public:
  // Starts no process; the first next() does.
  NativeLoader(pipeline::ImageSource source, const LoaderOptions& options, Warn warn,
               protocol::Time stall_warning_period = std::chrono::seconds(30));
  ~NativeLoader() { close(); }

  std::uint64_t size() const { return settings_.order.batches_from(0); }
  const Monitor& monitor() const { return *monitor_; }
  std::optional<int> cuda_device() const { return cuda_device_; }

  // A state that was saved with this other listing of the folder goes on with it.
  void may_resume_with(std::optional<pipeline::ImageSource> other) { other_ = std::move(other); }

  // As feedline::Loader's.
  std::optional<TaskResult> next(StreamHandle stream);
  void set_epoch(std::uint64_t epoch);
  std::string state() const;
  void load_state(const std::string& json);
  void close();

 private:
  void move_to(Position position);
  void drop_feed();
  void begin_epoch();
  std::optional<TaskResult> take(StreamHandle stream);
  void open_feed();
  void warn_of_stall();
  void account_for(const TaskResult& result);

  pipeline::ImageSource source_;
  std::optional<pipeline::ImageSource> other_;
  Settings settings_;
  const Warn warn_;
  const std::shared_ptr<Monitor> monitor_;
  std::optional<int> cuda_device_;

  std::mutex mutex_;  // Guards the rest. A wait lets go of it after each slice.
  Stopwatch stopwatch_;
  Position position_;
  std::optional<std::uint64_t> epoch_;  // Once it has begun, and until its end has been told.
  std::unique_ptr<PoolJob> job_;
  std::shared_ptr<Feed> feed_;    // It runs on into the next epoch.
  std::uint64_t made_early_ = 0;  // At most this many of its next batches predate their epoch.
  bool has_failed_ = false;
  pipeline::StampCheck stamps_;
  std::shared_ptr<Stager> stager_;
};

}  // namespace feedline::client
