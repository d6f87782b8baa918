#include "worker/core/meters.hpp"

namespace feedline::worker {

void Meters::pass_time(protocol::Time elapsed, const Load& load) {
  uptime += elapsed;
  worked += elapsed * load.running;
  waited += elapsed * load.queued;
}

protocol::MetricValues Meters::metrics(const Load& load) const {
  return {
      {"feedline_worker_executors", "Tasks that the worker may run at once.",
       static_cast<double>(load.executors)},
      {"feedline_worker_busy_executors", "Executors that are running a task.",
       static_cast<double>(load.running)},
      {"feedline_worker_busy_seconds_total", "Time that executors have run tasks, summed.",
       worked.count()},
      {"feedline_worker_queued_tasks", "Tasks that the worker has taken and not yet started.",
       static_cast<double>(load.queued)},
      {"feedline_worker_wait_seconds_total", "Time that tasks have waited for an executor, summed.",
       waited.count()},
      {"feedline_worker_batches_total", "Batches that executors have finished.",
       static_cast<double>(batches)},
      {"feedline_worker_bytes_total", "Bytes of those batches.", static_cast<double>(bytes)},
      {"feedline_worker_executor_memory_bytes", "Memory (PSS) of executors and their templates.",
       static_cast<double>(memory_bytes)},
      {"feedline_worker_executor_deaths_total",
       "Executors and templates that ended without being told to.", static_cast<double>(deaths)},
      {"feedline_worker_retried_tasks_total", "Tasks run again because their executor died.",
       static_cast<double>(retries)},
      {"feedline_worker_uptime_seconds", "Time since the worker started.", uptime.count()},
  };
}

}  // namespace feedline::worker
