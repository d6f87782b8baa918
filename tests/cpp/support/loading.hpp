#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "feedline/loader.hpp"

namespace feedline::testing {

inline std::string bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.size_bytes()};
}

inline std::string bytes_of(const Batch& batch) {
  return bytes_of(batch.images) + bytes_of(batch.labels);
}

// Each host batch up to the end of the epoch.
inline std::vector<std::string> read_epoch(Loader& loader) {
  std::vector<std::string> batches;
  while (const auto batch = loader.next()) batches.push_back(bytes_of(*batch));
  return batches;
}

// False if it has not come true in 30 seconds.
[[nodiscard]] inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

inline double queue_depth(const Loader& loader, const std::string& queue) {
  return loader.stats().at("feedline_client_queue_depth{queue=\"" + queue + "\"}");
}

}  // namespace feedline::testing
