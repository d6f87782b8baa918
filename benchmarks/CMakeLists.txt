add_executable(broker_load broker_load.cpp)
target_link_libraries(broker_load PRIVATE feedline_runtime CLI11::CLI11)
