#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "trainer_client/loader/meters.hpp"
#include "trainer_client/loader/metrics_registration.hpp"

namespace feedline::client {

// One loader's metrics, whatever kind of job it runs. Any thread may call it.
class Monitor {
 public:
  // `lanes` is a stream's, and otherwise 0.
  explicit Monitor(const Settings& settings, std::uint32_t lanes = 0);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  // The jobs whose queues count as this loader's.
  void watch(protocol::JobId job);
  void forget(protocol::JobId job);

  std::map<std::string, double> stats() const;

  // How many of its tasks can run at once just now.
  std::uint64_t executors() const;

  // What the user should be told about its pool, since the last call.
  std::vector<std::string> take_notices() const;

  // Takes the loader off the endpoint, and frees its label.
  void close();

  Meters meters;
  const std::shared_ptr<std::atomic<std::int64_t>> staged =
      std::make_shared<std::atomic<std::int64_t>>(0);

 private:
  protocol::Readings readings() const;

  const Settings settings_;
  const std::uint32_t lanes_;
  mutable std::mutex mutex_;  // Guards the rest.
  std::set<protocol::JobId> jobs_;
  std::shared_ptr<MetricsRegistration> registration_;
};

}  // namespace feedline::client
