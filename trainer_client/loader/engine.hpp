#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "trainer_client/loader/monitor.hpp"
#include "trainer_client/loader/pool_job.hpp"
#include "trainer_client/loader/settings.hpp"
#include "trainer_client/loader/source.hpp"
#include "trainer_client/staging/closable_feed.hpp"
#include "trainer_client/staging/stager.hpp"

namespace feedline::client {

// What differs between a C++ and a Python trainer. Hooks are called on the training thread with no
// lock held, and may throw.
struct Hooks {
  std::function<void(const std::string&)> warn;
  std::chrono::milliseconds stall_warning_period = std::chrono::seconds(30);
};

// The loader behind both public ones: its job, its place in the run, and its metrics. Any thread
// may call it. Batches are taken through a Pass.
class Engine {
 public:
  // Starts no process; the first pass does.
  Engine(Source source, const LoaderOptions& options, Hooks hooks);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  std::uint64_t size() const { return settings_.order.batches_from(0); }
  const Settings& settings() const { return settings_; }
  const std::shared_ptr<Monitor>& monitor() const { return monitor_; }
  std::optional<int> cuda_device() const { return cuda_device_; }

  // Has batches copied to this GPU, into the allocator's memory or else the loader's own. Call it
  // once, before the first pass; the constructor does if the options name a device.
  void stage_on(int ordinal, std::shared_ptr<DeviceAllocator> allocator);

  void set_epoch(std::uint64_t epoch);
  std::string state() const;
  void load_state(const std::string& json);

  std::map<std::string, double> stats() const { return monitor_->stats(); }
  std::string report() const;

  // Also gives back what unfinished passes hold on the device, once their copies have ended.
  void close();

 private:
  friend class Pass;

  struct Start {
    std::uint64_t pass = 0;
    Position position;
    std::shared_ptr<Feed> feed = {};  // Null if the epoch has no batch for this rank.
    std::uint64_t begun_early = 0;    // At most this many of its next batches predate the pass.
  };

  Start start_pass();
  std::shared_ptr<Feed> open_feed(Position position);
  std::shared_ptr<PoolJob> open_job();

  // `pass` has delivered everything before `position`. At an epoch's end it may leave its feed,
  // which is already making the next epoch, to the next pass.
  void advance(std::uint64_t pass, Position position, std::shared_ptr<Feed> leftover);

  void require_open() const;

  Source source_;
  const Settings settings_;
  const Hooks hooks_;

  std::optional<int> cuda_device_;
  std::shared_ptr<Monitor> monitor_;
  std::atomic<std::uint64_t> failures_in_a_row_ = 0;
  std::atomic<bool> closed_ = false;

  mutable std::mutex mutex_;  // Guards the rest.
  Position next_start_;
  Position reached_;
  std::uint64_t newest_pass_ = 0;
  std::shared_ptr<PoolJob> job_;
  std::shared_ptr<Staging> staging_;
  std::vector<std::weak_ptr<ClosableFeed>> stagers_;
  std::shared_ptr<Feed> leftover_;
  Position leftover_start_;
  sys::Birthplace leftover_birthplace_;
};

}  // namespace feedline::client
