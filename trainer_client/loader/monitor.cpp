#include "trainer_client/loader/monitor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "trainer_client/pool/client.hpp"

namespace feedline::client {

using namespace protocol;

Monitor::Monitor(const Settings& settings, std::uint32_t lanes)
    : settings_(settings),
      lanes_(lanes),
      registration_(sys::make_process_local<MetricsRegistration>([this] { return readings(); },
                                                                 settings.metrics)) {}

void Monitor::watch(JobId job) {
  const std::scoped_lock lock(mutex_);
  jobs_.insert(job);
}

void Monitor::forget(JobId job) {
  const std::scoped_lock lock(mutex_);
  jobs_.erase(job);
}

std::map<std::string, double> Monitor::stats() const {
  Readings all = readings();
  if (const auto client = Client::if_running(settings_.pool)) {
    std::ranges::move(client->pool_readings(), std::back_inserter(all));
  }
  std::map<std::string, double> stats;
  for (const Reading& reading : all) {
    std::string labels;
    for (const auto& [name, value] : reading.labels) {
      labels += fmt::format("{}{}=\"{}\"", labels.empty() ? "{" : ",", name, value);
    }
    if (reading.buckets.empty()) {
      stats[reading.name + labels + (labels.empty() ? "" : "}")] = reading.value;
    } else {
      stats[reading.name + "_sum"] = reading.value;
      stats[reading.name + "_count"] = static_cast<double>(reading.buckets.back().count);
    }
  }
  return stats;
}

std::uint64_t Monitor::executors() const {
  if (!settings_.pool) return std::max<std::uint64_t>(settings_.executors, 1);
  const auto client = Client::if_running(settings_.pool);
  const std::uint64_t pools = client ? client->executors(settings_.executors_per_worker()) : 0;
  return lanes_ > 0 ? std::min<std::uint64_t>(pools, lanes_) : pools;
}

std::vector<std::string> Monitor::take_notices() const {
  const auto client = Client::if_running(settings_.pool);
  return client ? client->take_notices() : std::vector<std::string>();
}

// The registration goes after the lock is released, since it waits for scrapes that need the lock.
void Monitor::close() {
  std::unique_lock lock(mutex_);
  const auto registration = std::exchange(registration_, nullptr);
  lock.unlock();
}

Readings Monitor::readings() const {
  std::unique_lock lock(mutex_);
  const std::set<JobId> jobs = jobs_;
  lock.unlock();
  QueueDepths total;
  if (const auto client = Client::if_running(settings_.pool)) {
    for (const JobId job : jobs) {
      const QueueDepths depths = client->depths(job);
      total.in_flight += depths.in_flight;
      total.ready += depths.ready;
    }
  }
  return meters.readings(total, *staged, executors());
}

}  // namespace feedline::client
