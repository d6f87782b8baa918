#include "trainer_client/monitoring/monitor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "trainer_client/monitoring/explanations.hpp"
#include "trainer_client/pool/client.hpp"

namespace feedline::client {

using namespace protocol;

namespace {

constexpr std::size_t kRecentTasks = 1024;

constexpr double kTaskSeconds = 0.003;
// A task's bytes stop at the larger of the first, and its executor's share of the second.
constexpr std::uint64_t kTaskBytes = 4U << 20U;
constexpr std::uint64_t kRoundBytes = 48U << 20U;
constexpr double kMostBatchesPerTask = 64;
// Batches in one task wait for each other, so they must first show that they are always quick.
constexpr std::uint64_t kProofBatches = 128;

}  // namespace

Monitor::Monitor(const Settings& settings, std::uint32_t lanes)
    : settings_(settings),
      lanes_(lanes),
      registration_(sys::make_process_local<MetricsRegistration>([this] { return metrics(); },
                                                                 settings.metrics)) {}

void Monitor::watch(JobId job) {
  const std::scoped_lock lock(mutex_);
  jobs_.insert(job);
}

void Monitor::forget(JobId job) {
  const std::scoped_lock lock(mutex_);
  jobs_.erase(job);
}

void Monitor::count(TaskCost cost) {
  if (cost.batches == 0) return;
  meters.count(cost);
  if (cost.is_first || cost.samples == 0) return;
  const std::scoped_lock lock(mutex_);
  batch_seconds_ += (cost.seconds / cost.batches - batch_seconds_) / 8;
  if ((timed_batches_ += cost.batches) >= kProofBatches && settings_.executors > 0) {
    const std::uint64_t usual =
        settings_.pool ? kTaskBytes : std::max(kTaskBytes, kRoundBytes / settings_.executors);
    const auto room = std::min(usual, settings_.prefetch_bytes / 4 / settings_.executors);
    const std::uint64_t fitting = room / (cost.bytes / cost.batches + 1);
    const double most = std::min(kTaskSeconds / batch_seconds_, static_cast<double>(fitting));
    batches_per_task_ = static_cast<std::uint32_t>(std::clamp(most, 1.0, kMostBatchesPerTask));
  }
  cost.sample_seconds = std::vector<float>();
  recent_.push_back(std::move(cost));
  if (recent_.size() > kRecentTasks) recent_.pop_front();
}

std::optional<Failure> Monitor::account(Losses losses, std::uint64_t samples, bool has_error,
                                        const std::string& worker, const Warn& warn) {
  const std::uint64_t in_a_row = failures_in_a_row_.exchange(0) + losses.leading;
  for (Failure& failure : losses.listed) {
    failure = attribute(std::move(failure), worker);
    if (!failure.index) return failure;
  }
  meters.sample_errors += std::max<std::uint64_t>(losses.count, has_error ? 1 : 0);
  meters.skipped_samples += losses.count;
  const char* const verb = settings_.on_error == protocol::OnError::kSkip ? "skipped" : "replaced";
  for (const Failure& failure : losses.listed) warn(fmt::format("{} {}", verb, failure.message));
  if (losses.count > losses.listed.size()) {
    warn(fmt::format("{} {} more samples of the same batch", verb,
                     losses.count - losses.listed.size()));
  }
  if (has_error || losses.listed.empty()) return std::nullopt;
  if (in_a_row >= kMaxFailuresInARow) return losses.too_many();
  failures_in_a_row_ = samples > 0 ? losses.trailing : in_a_row;
  return std::nullopt;
}

std::string Monitor::report(const Workload& workload) const {
  const std::uint64_t usable = executors();
  const std::scoped_lock lock(mutex_);
  return write_report(meters, recent_, settings_, usable, workload);
}

std::map<std::string, double> Monitor::stats() const {
  MetricValues all = metrics();
  if (const auto client = Client::if_running(settings_.pool)) {
    std::ranges::move(client->ask(&ClientCore::pool_metrics), std::back_inserter(all));
  }
  std::map<std::string, double> stats;
  for (const MetricValue& reading : all) {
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
  const std::uint64_t pools =
      client ? client->ask(&ClientCore::executors, settings_.executors_per_worker()) : 0;
  return lanes_ > 0 ? std::min<std::uint64_t>(pools, lanes_) : pools;
}

std::vector<std::string> Monitor::take_notices() const {
  const auto client = Client::if_running(settings_.pool);
  return client ? client->take_notices() : std::vector<std::string>();
}

// The registration goes after the lock is released, since it waits for scrapes that need the lock.
void Monitor::unregister() {
  std::unique_lock lock(mutex_);
  const auto registration = std::exchange(registration_, nullptr);
  lock.unlock();
}

MetricValues Monitor::metrics() const {
  std::unique_lock lock(mutex_);
  const std::set<JobId> jobs = jobs_;
  lock.unlock();
  QueueDepths total;
  if (const auto client = Client::if_running(settings_.pool)) {
    for (const JobId job : jobs) {
      const QueueDepths depths = client->ask(&ClientCore::depths, job);
      total.in_flight += depths.in_flight;
      total.ready += depths.ready;
    }
  }
  MetricValues all = meters.metrics(total, executors());
  std::ranges::move(mixture.metrics(), std::back_inserter(all));
  return all;
}

}  // namespace feedline::client
