feedline_library(feedline_worker_core
  SOURCES core/job_templates.cpp core/dismissed_executors.cpp core/job_runner.cpp core/meters.cpp core/slot_pool.cpp
          core/trials.cpp core/worker_core.cpp
  LINK feedline_protocol)

feedline_library(feedline_task_loop SOURCES executor/task_loop.cpp LINK feedline_system)

add_executable(feedline-worker main.cpp executor_link.cpp orphan_groups.cpp listening.cpp memory_gauge.cpp)
target_link_libraries(feedline-worker PRIVATE feedline_worker_core feedline_runtime CLI11::CLI11)
feedline_companion(feedline-worker)

add_executable(feedline-executor executor/main.cpp executor/pillow_process.cpp)
target_link_libraries(feedline-executor PRIVATE feedline_task_loop feedline_batch)
feedline_companion(feedline-executor)
