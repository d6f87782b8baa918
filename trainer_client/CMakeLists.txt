feedline_library(feedline_client_core
  SOURCES core/client_core.cpp core/order.cpp core/permutation.cpp core/trials.cpp
          core/window.cpp core/worker_deaths.cpp core/worker_links.cpp
  LINK feedline_protocol)

feedline_library(feedline_engine
  SOURCES loader/dock.cpp loader/engine.cpp loader/histogram.cpp loader/host_feeds.cpp loader/launcher.cpp
          loader/meters.cpp loader/metrics_registration.cpp loader/monitor.cpp loader/pass.cpp loader/pool_job.cpp
          loader/saved_state.cpp loader/settings.cpp loader/source.cpp loader/stopwatch.cpp
          pool/client.cpp pool/private_pool.cpp
          staging/block_allocator.cpp staging/copier.cpp staging/copy_stream.cpp
          staging/device_module.cpp staging/pinned_slots.cpp staging/stager.cpp
  LINK feedline_client_core feedline_runtime feedline_render nlohmann_json::nlohmann_json)
target_include_directories(feedline_engine PUBLIC include)

add_library(feedline SHARED api/batch.cpp api/loader.cpp api/ops.cpp api/sources.cpp)
add_library(feedline::feedline ALIAS feedline)
target_link_libraries(feedline PRIVATE feedline_engine dlpack::dlpack)
target_include_directories(feedline PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(feedline PUBLIC cxx_std_17)
set_target_properties(feedline PROPERTIES SOVERSION 0)

if(FEEDLINE_CUDA)
  add_library(feedline-cuda MODULE cuda/cuda_device.cu)
  target_include_directories(feedline-cuda PRIVATE include)
  # Its static CUDA runtime must not be confused with the framework's.
  target_link_options(feedline-cuda PRIVATE LINKER:--exclude-libs,ALL)
  feedline_companion(feedline-cuda)
endif()
