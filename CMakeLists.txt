cmake_minimum_required(VERSION 3.25)
project(feedline VERSION 0.1.0 LANGUAGES C CXX)

option(FEEDLINE_PYTHON "Build the Python package" OFF)
option(FEEDLINE_CUDA "Build the CUDA module if nvcc is found" ON)
option(FEEDLINE_DEVELOP "Build the tests, examples and benchmarks, with warnings as errors" OFF)
set(FEEDLINE_SANITIZERS "" CACHE STRING "A value for -fsanitize")

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(actors)
add_subdirectory(pipeline)
add_subdirectory(broker)
add_subdirectory(worker)
add_subdirectory(commands)
add_subdirectory(trainer_client)

get_property(FEEDLINE_COMPANIONS GLOBAL PROPERTY FEEDLINE_COMPANIONS)
add_custom_target(feedline-companions DEPENDS ${FEEDLINE_COMPANIONS})
add_dependencies(feedline feedline-companions)

if(FEEDLINE_PYTHON)
  add_subdirectory(python)
endif()
if(FEEDLINE_DEVELOP)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()

include(cmake/install.cmake)
