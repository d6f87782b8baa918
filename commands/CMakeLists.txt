add_executable(feedline-keygen keygen.cpp)
target_link_libraries(feedline-keygen PRIVATE feedline_runtime CLI11::CLI11)
feedline_companion(feedline-keygen)

add_executable(feedline-status status.cpp status_report.cpp)
target_link_libraries(feedline-status
  PRIVATE feedline_runtime CLI11::CLI11 nlohmann_json::nlohmann_json)
feedline_companion(feedline-status)
