#include "trainer_client/loader/meters.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace feedline::client {
namespace {

// A trainer that waits for less of its time than this is being kept fed.
constexpr double kNegligibleWait = 0.05;

// Executors that work for less of their time than this are not the limit.
constexpr double kFullUse = 0.7;

std::string remedy(const Meters& meters, const Settings& settings, std::uint64_t executors,
                   const std::string& diagnosis) {
  if (settings.executors == 0) {
    return "The limit is num_workers=0, which makes each batch on the training thread. Leave "
           "num_workers out.";
  }
  const std::uint64_t batch_bytes = std::max<std::uint64_t>(meters.largest_batch_bytes, 1);
  if (const std::uint64_t fitting = settings.prefetch_bytes / batch_bytes; fitting < executors) {
    return fmt::format(
        "The limit is prefetch_bytes: {} bytes hold {} batch(es), too few for {} executors. Raise "
        "it to {} or more.",
        settings.prefetch_bytes, fitting, executors, 2 * batch_bytes * executors);
  }
  if (settings.pool) {
    const double seconds = meters.wait_seconds - meters.first_wait_seconds + meters.trainer_seconds;
    if (const double use = meters.batch_seconds.sum() / seconds / static_cast<double>(executors);
        use < kFullUse) {
      return fmt::format(
          "The limit is the network, other trainers or a few slow samples: the pool's {} "
          "executor(s) worked for this loader {:.0f}% of the time, on batches of up to {:.3g} MB. "
          "`feedline "
          "status` shows who else uses them.",
          executors, 100 * use, static_cast<double>(batch_bytes) / 1e6);
    }
  }
  return diagnosis;
}

}  // namespace

std::string Meters::diagnose_decoding(const Settings& settings) const {
  const double reading = read_seconds / batch_seconds.sum();
  if (settings.pool) {
    return reading > 0.5
               ? fmt::format(
                     "The limit is storage: executors spend {:.0f}% of their time reading files. "
                     "Raise the workers' --executors, or move the files to a faster disk.",
                     100 * reading)
               : "The limit is decoding. Add workers to the pool, or store smaller images.";
  }
  if (reading > 0.5) {
    return fmt::format(
        "The limit is storage: executors spend {:.0f}% of their time reading files. Raise "
        "num_workers above {} to overlap more reads, or move the files to a faster disk.",
        100 * reading, settings.executors);
  }
  if (settings.executors < settings.cpus) {
    return fmt::format(
        "The limit is decoding, on {} of this rank's {} cores. Raise num_workers to {}.",
        settings.executors, settings.cpus, settings.cpus);
  }
  return fmt::format(
      "The limit is decoding, on all {} of this rank's cores. Add cores, store smaller images, or "
      "give the source cache_bytes.",
      settings.cpus);
}

void Meters::count_work(std::uint32_t task_batches, std::uint64_t task_bytes, double seconds,
                        std::span<const float> each_sample) {
  bytes += task_bytes;
  largest_batch_bytes = std::max(largest_batch_bytes.load(), task_bytes / task_batches);
  batch_seconds.add(seconds / task_batches, task_batches);
  sample_seconds.add_each(each_sample);
}

void Meters::count_files(const protocol::FileWork& work) {
  read_seconds += work.read_seconds;
  cache_hits += work.cache_hits;
  cache_misses += work.cache_misses;
  cache_bytes = std::max(cache_bytes.load(), work.cache_bytes);
}

void Meters::count_losses(std::uint64_t count) {
  sample_errors += count;
  skipped_samples += count;
}

protocol::Readings Meters::readings(QueueDepths depths, std::int64_t staged,
                                    std::uint64_t executors) const {
  const auto depth = [](const char* queue, auto count) -> protocol::Reading {
    return {"feedline_client_queue_depth",
            "Batches being made (in_flight), waiting on the host (ready) or sent to the device "
            "(staged).",
            static_cast<double>(count),
            {{"queue", queue}}};
  };
  return {
      depth("in_flight", depths.in_flight),
      depth("ready", depths.ready),
      depth("staged", staged),
      {"feedline_client_wait_seconds_total", "Time that the trainer has waited for batches.",
       wait_seconds},
      {"feedline_client_samples_total", "Samples delivered.", static_cast<double>(samples)},
      {"feedline_client_batches_total", "Batches delivered.", static_cast<double>(batches)},
      {"feedline_client_sample_errors_total", "Samples that failed: raised, skipped or replaced.",
       static_cast<double>(sample_errors)},
      {"feedline_client_skipped_samples_total", "Failed samples that were skipped or replaced.",
       static_cast<double>(skipped_samples)},
      {"feedline_client_bytes_total", "Bytes of the batches delivered, on the host.",
       static_cast<double>(bytes)},
      {"feedline_client_executors", "Executors that the loader can use just now.",
       static_cast<double>(executors)},
      {"feedline_client_read_seconds_total", "Executors' time spent waiting for image files.",
       read_seconds},
      {"feedline_client_cache_hits_total", "Images that came decoded from the cache.",
       static_cast<double>(cache_hits)},
      {"feedline_client_cache_misses_total", "Images that the cache lacked.",
       static_cast<double>(cache_misses)},
      {"feedline_client_cache_bytes", "Bytes in use in the fullest host's cache.",
       static_cast<double>(cache_bytes)},
      batch_seconds.reading("feedline_client_batch_seconds", "An executor's time for one batch."),
      sample_seconds.reading("feedline_client_sample_seconds",
                             "An executor's time for one sample."),
  };
}

std::string Meters::report(const Settings& settings, std::uint64_t executors,
                           const std::string& diagnosis) const {
  if (batches < 2) return "Too few batches have been delivered to say what limits the loader.";
  const double waited = wait_seconds - first_wait_seconds;
  const double wait_share = waited / (waited + trainer_seconds);
  const auto delivered = static_cast<double>(samples);

  std::string text = fmt::format(
      "Delivered {} samples in {} batches, {:.0f} samples a second; the first batch took {:.2f} "
      "s.\n"
      "After it, the trainer waited for data {:.0f}% of the time. A sample takes an executor "
      "{:.2f} ms.\n",
      samples.load(), batches.load(), delivered / (wait_seconds + trainer_seconds),
      first_wait_seconds.load(), 100 * wait_share, 1000 * batch_seconds.sum() / delivered);
  if (sample_errors > 0)
    text += fmt::format("{} sample(s) failed to load.\n", sample_errors.load());
  return text + (wait_share < kNegligibleWait
                     ? "The limit is the trainer: the loader keeps up with it."
                     : remedy(*this, settings, executors, diagnosis));
}

}  // namespace feedline::client
