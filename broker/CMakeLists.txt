feedline_library(feedline_broker_core
  SOURCES core/broker_core.cpp core/scheduler.cpp
  LINK feedline_protocol)

add_executable(feedline-broker main.cpp relay.cpp)
target_link_libraries(feedline-broker PRIVATE feedline_broker_core feedline_runtime CLI11::CLI11)
feedline_companion(feedline-broker)
