#include "trainer_client/monitoring/meters.hpp"

#include <algorithm>

namespace feedline::client {

TaskCost TaskCost::of(const protocol::Outcome& native) {
  TaskCost cost{1, native.samples, native.bytes, native.busy_seconds, 0, native.sample_seconds};
  for (const double seconds : native.sample_seconds)
    cost.slowest_seconds = std::max(cost.slowest_seconds, seconds);
  cost.slowest_sample = std::to_string(native.slowest_index);
  cost.files = native.files;
  return cost;
}

void Meters::count(const TaskCost& cost) {
  bytes += cost.bytes;
  largest_batch_bytes = std::max(largest_batch_bytes.load(), cost.bytes / cost.batches);
  batch_seconds.add(cost.seconds / cost.batches, cost.batches);
  sample_seconds.add_each(cost.sample_seconds);
  read_seconds += cost.files.read_seconds;
  cache_hits += cost.files.cache_hits;
  cache_misses += cost.files.cache_misses;
  cache_bytes = std::max(cache_bytes.load(), cost.files.cache_bytes);
}

void Meters::count_storage(const StorageWork<std::uint64_t>& work) {
  storage.bytes += work.bytes;
  storage.requests += work.requests;
  storage.retries += work.retries;
  storage.cache_hits += work.cache_hits;
  storage.cache_misses += work.cache_misses;
}

protocol::MetricValues Meters::metrics(QueueDepths depths, std::uint64_t executors) const {
  const auto depth = [](const char* queue, auto count) -> protocol::MetricValue {
    return {"feedline_client_queue_depth",
            "Batches being made (in_flight), waiting on the host (ready) or sent to the device "
            "(staged).",
            static_cast<double>(count),
            {{"queue", queue}}};
  };
  return {
      depth("in_flight", depths.in_flight),
      depth("ready", depths.ready),
      depth("staged", staged.load()),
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
      {"feedline_client_read_seconds_total", "Executors' time spent waiting for a source's files.",
       read_seconds},
      {"feedline_client_cache_hits_total", "Images that came decoded from the cache.",
       static_cast<double>(cache_hits)},
      {"feedline_client_cache_misses_total", "Images that the cache lacked.",
       static_cast<double>(cache_misses)},
      {"feedline_client_cache_bytes", "Bytes in use in the fullest host's cache.",
       static_cast<double>(cache_bytes)},
      {"feedline_client_storage_bytes_total", "Bytes fetched from remote stores.",
       static_cast<double>(storage.bytes)},
      {"feedline_client_storage_requests_total", "Requests made of remote stores.",
       static_cast<double>(storage.requests)},
      {"feedline_client_storage_retries_total", "Requests that failed and were made again.",
       static_cast<double>(storage.retries)},
      {"feedline_client_storage_cache_hits_total", "Reads that cache_dir served.",
       static_cast<double>(storage.cache_hits)},
      {"feedline_client_storage_cache_misses_total", "Reads that cache_dir lacked.",
       static_cast<double>(storage.cache_misses)},
      batch_seconds.reading("feedline_client_batch_seconds", "An executor's time for one batch."),
      sample_seconds.reading("feedline_client_sample_seconds",
                             "An executor's time for one sample."),
  };
}

}  // namespace feedline::client
