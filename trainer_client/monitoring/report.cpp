#include "trainer_client/monitoring/report.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace feedline::client {
namespace {

// A trainer that waits for less of its time than this is being kept fed.
constexpr double kNegligibleWait = 0.05;

// Executors that work for less of their time than this are not the limit.
constexpr double kFullUse = 0.7;

// Executors that wait for files for more of their time than this are limited by storage. Remote
// files are fetched ahead, so that less waiting already shows that the store is behind.
constexpr double kLocalReading = 0.5;
constexpr double kRemoteReading = 0.25;

// A slow sample takes this many times the usual, and no less than kSlowSeconds.
constexpr double kSlowFactor = 20;
constexpr double kSlowSeconds = 0.01;

template <class Field>
double total(const std::deque<TaskCost>& costs, Field field) {
  double sum = 0;
  for (const TaskCost& cost : costs) sum += static_cast<double>(cost.*field);
  return sum;
}

// Empty if executors are the limit.
std::string limit_on_executors(const Meters& meters, const Settings& settings,
                               std::uint64_t executors) {
  if (settings.executors == 0) {
    return "num_workers=0, which makes each batch on the training thread. Leave num_workers out.";
  }
  const std::uint64_t batch_bytes = std::max<std::uint64_t>(meters.largest_batch_bytes, 1);
  if (const std::uint64_t fitting = settings.prefetch_bytes / batch_bytes; fitting < executors) {
    return fmt::format(
        "prefetch_bytes: {} bytes hold {} batch(es), too few for {} executors. Raise it to {} or "
        "more.",
        settings.prefetch_bytes, fitting, executors, 2 * batch_bytes * executors);
  }
  const double seconds = meters.wait_seconds - meters.first_wait_seconds + meters.trainer_seconds;
  const double use = meters.batch_seconds.sum() / seconds / static_cast<double>(executors);
  if (!settings.pool || !(use < kFullUse)) return "";
  return fmt::format(
      "the network, other trainers or a few slow samples: the pool's {} executor(s) worked for "
      "this loader {:.0f}% of the time, on batches of up to {:.3g} MB. `feedline status` shows who "
      "else uses them.",
      executors, 100 * use, static_cast<double>(batch_bytes) / 1e6);
}

std::string slow_samples(const std::deque<TaskCost>& recent, bool is_remote) {
  std::vector<double> means;
  means.reserve(recent.size());
  for (const TaskCost& cost : recent)
    means.push_back((cost.seconds - cost.transfer_seconds) / static_cast<double>(cost.samples));
  std::ranges::sort(means);
  const double usual = means[(means.size() - 1) / 2];
  std::deque<TaskCost> slow = recent;
  std::erase_if(slow, [&](const TaskCost& cost) {
    return cost.slowest_seconds <= std::max(kSlowFactor * usual, kSlowSeconds);
  });
  const double share = total(slow, &TaskCost::slowest_seconds) / total(recent, &TaskCost::seconds);
  if (!(share > 1.0 / 3)) return "";
  const TaskCost& worst = *std::ranges::max_element(slow, {}, &TaskCost::slowest_seconds);
  return fmt::format(
      "a few slow samples: {} of the last {} took {:.0f}% of the executors' time. The slowest, "
      "sample {}, took {:.2f} s, and the usual is {:.2f} ms. Speed those up, or {}.",
      slow.size(), total(recent, &TaskCost::samples), 100 * share, worst.slowest_sample,
      worst.slowest_seconds, 1000 * usual, is_remote ? "add workers" : "raise num_workers");
}

// Empty if storage is not the limit.
std::string slow_storage(const Meters& meters, const Settings& settings) {
  const double reading = meters.read_seconds / meters.batch_seconds.sum();
  const char* const executors = settings.pool ? "the workers' --executors" : "num_workers";
  const auto& remote = meters.storage;
  if (!(reading > (remote.requests > 0 ? kRemoteReading : kLocalReading))) return "";
  if (remote.requests == 0) {
    return fmt::format(
        "storage: executors spend {:.0f}% of their time reading files. Raise {} to overlap more "
        "reads, or move the files to a faster disk.",
        100 * reading, executors);
  }
  const double megabytes = static_cast<double>(remote.bytes) / 1e6;
  return fmt::format(
      "storage: executors spend {:.0f}% of their time waiting for the store. It has given {:.0f} "
      "MB, {:.3g} MB a second, in {} requests, of which {} were retries. Raise {} to overlap more "
      "requests, {}, or train nearer to the store.",
      100 * reading, megabytes, megabytes / (meters.wait_seconds + meters.trainer_seconds),
      remote.requests.load(), remote.retries.load(), executors,
      remote.cache_hits + remote.cache_misses > 0 ? "let cache_dir_bytes hold all of the data"
                                                  : "give the source a cache_dir");
}

std::string advice(const Settings& settings, const Workload& workload) {
  const char* const split =
      workload.is_stream ? ", and have the stream split itself by worker_info()" : "";
  if (settings.pool) {
    return workload.is_stream ? fmt::format("Raise num_workers{}.", split)
                              : "Add workers to the pool.";
  }
  if (settings.executors < settings.cpus)
    return fmt::format("Raise num_workers to {}{}.", settings.cpus, split);
  return fmt::format(
      "This rank has {} core(s): add cores{}.", settings.cpus,
      workload.is_native
          ? ". If it loads images, store smaller ones, or give a local folder cache_bytes"
          : ", or profile the code with num_workers=0. If it waits "
            "for storage or a network, raise num_workers");
}

std::string limit_in_executors(const Meters& meters, const std::deque<TaskCost>& recent,
                               const Settings& settings, std::uint64_t executors,
                               const Workload& workload) {
  if (!workload.slowest_stage.empty()) {
    return fmt::format("{}. Speed it up, or raise num_workers{}.", workload.slowest_stage,
                       settings.pool ? ", and add workers to the pool" : "");
  }
  if (recent.empty()) return "start-up: each executor has made only one batch.";
  if (std::string explanation = slow_storage(meters, settings); !explanation.empty())
    return explanation;
  if (std::string explanation = slow_samples(recent, settings.pool.has_value());
      !explanation.empty())
    return explanation;
  const double transfer = total(recent, &TaskCost::transfer_seconds);
  if (const double share = transfer / total(recent, &TaskCost::seconds); share > 0.5) {
    return fmt::format(
        "the transfer: executors spend {:.0f}% of their time stacking and packing batches of "
        "{:.3g} MB. Return smaller types, such as uint8, and arrays in place of many Python "
        "objects; if batches are tiny, raise batch_size.",
        100 * share, total(recent, &TaskCost::bytes) / total(recent, &TaskCost::batches) / 1e6);
  }
  return fmt::format("{}, on {} executor(s). {}",
                     workload.is_native ? "decoding" : "the dataset's code",
                     std::max<std::uint64_t>(executors, 1), advice(settings, workload));
}

}  // namespace

std::string write_report(const Meters& meters, const std::deque<TaskCost>& recent,
                         const Settings& settings, std::uint64_t executors,
                         const Workload& workload) {
  if (meters.batches < 2)
    return "Too few batches have been delivered to say what limits the loader.";
  const double waited = meters.wait_seconds - meters.first_wait_seconds;
  const double wait_share = waited / (waited + meters.trainer_seconds);
  const auto delivered = static_cast<double>(meters.samples);
  std::string text = fmt::format(
      "Delivered {} samples in {} batches, {:.0f} samples a second; the first batch took {:.2f} "
      "s.\nAfter it, the trainer waited for data {:.0f}% of the time. A sample takes an executor "
      "{:.2f} ms.\n",
      meters.samples.load(), meters.batches.load(),
      delivered / (meters.wait_seconds + meters.trainer_seconds), meters.first_wait_seconds.load(),
      100 * wait_share, 1000 * meters.batch_seconds.sum() / delivered);
  if (meters.sample_errors > 0)
    text += fmt::format("{} sample(s) failed to load.\n", meters.sample_errors.load());

  std::string limit = wait_share < kNegligibleWait
                          ? "the trainer: the loader keeps up with it."
                          : limit_on_executors(meters, settings, executors);
  if (limit.empty()) limit = limit_in_executors(meters, recent, settings, executors, workload);
  return text + "The limit is " + limit;
}

}  // namespace feedline::client
