#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "trainer_client/monitoring/metrics_registration.hpp"
#include "trainer_client/monitoring/mixture_meters.hpp"
#include "trainer_client/monitoring/report.hpp"

namespace feedline::client {

using Warn = std::function<void(const std::string&)>;

// What one loader has met and what that cost, whatever kind of job it runs. Any thread may call it.
class Monitor {
 public:
  // `lanes` is a stream's, and otherwise 0.
  explicit Monitor(const Settings& settings, std::uint32_t lanes = 0);

  // The jobs whose queues count as this loader's.
  void watch(protocol::JobId job);
  void forget(protocol::JobId job);

  void count(TaskCost cost);

  // Counts and logs what a batch has lost. Gives the error that is to take its place, if there is
  // one beside the batch's own. `worker` is empty in a private pool.
  std::optional<protocol::Failure> account(protocol::Losses losses, std::uint64_t samples,
                                           bool has_error, const std::string& worker,
                                           const Warn& warn);

  std::map<std::string, double> stats() const;
  std::string report(const Workload& workload) const;

  // Quick batches share a task, whose round trip would otherwise cost more than they do.
  std::uint32_t batches_per_task() const { return batches_per_task_; }

  // How many of its tasks can run at once just now.
  std::uint64_t executors() const;

  // What the user should be told about its pool, since the last call.
  std::vector<std::string> take_notices() const;

  // Takes the loader off the endpoint, and frees its label.
  void unregister();

  Meters meters;
  MixtureMeters mixture;
  std::atomic<bool> is_closed = false;

 private:
  protocol::MetricValues metrics() const;

  const Settings settings_;
  const std::uint32_t lanes_;
  std::atomic<std::uint64_t> failures_in_a_row_ = 0;
  std::atomic<std::uint32_t> batches_per_task_ = 1;
  mutable std::mutex mutex_;  // Guards the rest.
  std::deque<TaskCost> recent_;
  std::uint64_t timed_batches_ = 0;
  double batch_seconds_ = 0;  // Of late.
  std::set<protocol::JobId> jobs_;
  std::shared_ptr<MetricsRegistration> registration_;
};

}  // namespace feedline::client
