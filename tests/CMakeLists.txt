find_package(GTest REQUIRED)
include(GoogleTest)

feedline_library(feedline_test_support
  SOURCES cpp/support/images.cpp
  LINK feedline_render feedline_system GTest::gmock_main)

# The suites that start threads, for TSan.
add_custom_target(threaded_tests)

# feedline_test(NAME [THREADED] SOURCES file... LINK library...)
function(feedline_test name)
  cmake_parse_arguments(arg "THREADED" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE feedline_test_support ${arg_LINK})
  set(labels plain)
  if(arg_THREADED)
    set(labels threaded)
    add_dependencies(threaded_tests ${name})
  endif()
  gtest_discover_tests(${name} TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    NO_PRETTY_VALUES PROPERTIES TIMEOUT 300 LABELS ${labels})
endfunction()

feedline_test(cores
  SOURCES cpp/job_templates_test.cpp cpp/broker_test.cpp cpp/client_test.cpp cpp/codec_test.cpp
          cpp/index_sequence_test.cpp cpp/task_queue_test.cpp cpp/worker_test.cpp
  LINK feedline_broker_core feedline_client_core feedline_worker_core)
feedline_test(images
  SOURCES cpp/decoder_test.cpp cpp/levels_test.cpp cpp/pillow_test.cpp cpp/plan_test.cpp
          cpp/retouch_test.cpp
  LINK feedline_render)
file(GLOB sequence_tests CONFIGURE_DEPENDS cpp/sequences/*.cpp)
feedline_test(sequences
  SOURCES ${sequence_tests}
  LINK feedline_sequences)
feedline_test(runtime THREADED
  SOURCES cpp/host_test.cpp cpp/links_test.cpp cpp/wires_test.cpp
  LINK feedline_runtime)
feedline_test(loader THREADED
  SOURCES cpp/loader_test.cpp cpp/ops_test.cpp cpp/report_test.cpp
  LINK feedline feedline_client dlpack::dlpack)

add_library(simulated_cuda SHARED
  gpu/race_detector.cpp gpu/simulated_cuda.cpp gpu/simulated_framework.cpp)
target_include_directories(simulated_cuda PUBLIC ${PROJECT_SOURCE_DIR}/trainer_client/include)
add_library(old_driver MODULE gpu/old_driver.cpp)
set_target_properties(old_driver PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/out/old_driver)
add_library(staging_checks OBJECT gpu/staging_test.cpp)
target_link_libraries(staging_checks PUBLIC feedline feedline_client dlpack::dlpack)
feedline_test(simulated_gpu THREADED
  SOURCES gpu/simulated_rig.cpp gpu/staging_faults_test.cpp
  LINK staging_checks simulated_cuda)
if(FEEDLINE_CUDA)
  feedline_test(real_gpu SOURCES gpu/cuda_rig.cu LINK staging_checks)
else()
  add_test(NAME real_gpu.NeedsTheCudaToolkit COMMAND false)
  set_tests_properties(real_gpu.NeedsTheCudaToolkit PROPERTIES SKIP_RETURN_CODE 1)
endif()

add_executable(feedline-simulator cpp/simulator/fabric.cpp cpp/simulator/fake_executor.cpp
  cpp/simulator/history.cpp cpp/simulator/main.cpp cpp/simulator/simulation.cpp
  cpp/simulator/trainer.cpp cpp/simulator/world.cpp)
target_link_libraries(feedline-simulator
  PRIVATE feedline_broker_core feedline_client_core feedline_worker_core CLI11::CLI11 fmt::fmt)
if(FEEDLINE_SANITIZERS)
  add_test(NAME simulator COMMAND feedline-simulator --count 30)
else()
  add_test(NAME simulator COMMAND feedline-simulator --count 400)
  add_test(NAME simulator.crowd COMMAND feedline-simulator --crowd)
endif()

# Every build compiles them, and the fuzz preset links them.
add_library(fuzz_target OBJECT cpp/fuzz_messages.cpp)
target_link_libraries(fuzz_target PUBLIC feedline_broker_core feedline_client_core feedline_worker_core)
add_library(fuzz_jpeg_target OBJECT cpp/fuzz_jpeg.cpp)
target_link_libraries(fuzz_jpeg_target PUBLIC feedline_test_support)
if(FEEDLINE_SANITIZERS MATCHES fuzzer)
  add_executable(feedline-fuzz-jpeg)
  target_link_libraries(feedline-fuzz-jpeg PRIVATE fuzz_jpeg_target -fsanitize=fuzzer)
  add_executable(feedline-fuzz)
  target_link_libraries(feedline-fuzz PRIVATE fuzz_target -fsanitize=fuzzer)
endif()

add_library(slow_storage MODULE cpp/slow_storage.cpp)
target_link_libraries(slow_storage PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(slow_storage PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/out)

add_executable(dump_epoch cpp/dump_epoch.cpp)
target_link_libraries(dump_epoch PRIVATE feedline)
