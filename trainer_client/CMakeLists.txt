file(GLOB core_sources CONFIGURE_DEPENDS core/*.cpp)
feedline_library(feedline_client_core SOURCES ${core_sources} LINK feedline_protocol)

file(GLOB client_sources CONFIGURE_DEPENDS
  loader/*.cpp monitoring/*.cpp pool/*.cpp settings/*.cpp staging/*.cpp)
feedline_library(feedline_client
  SOURCES ${client_sources}
  LINK feedline_client_core feedline_runtime feedline_batch nlohmann_json::nlohmann_json)
target_include_directories(feedline_client PUBLIC include)

add_library(feedline SHARED api/batch.cpp api/loader.cpp api/ops.cpp api/sources.cpp)
add_library(feedline::feedline ALIAS feedline)
target_link_libraries(feedline PRIVATE feedline_client dlpack::dlpack)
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
