#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "actors/system/segment.hpp"
#include "trainer_client/core/stall_report.hpp"

namespace feedline::client {

// A task's outcome with its tensors' memory.
struct TaskResult {
  // Gives `data` the tensors in `memory`, each of which keeps `owner` alive.
  void find_tensors(const std::shared_ptr<void>& owner, std::byte* memory) {
    for (const auto& tensor : outcome.tensors) data.emplace_back(owner, memory + tensor.offset);
  }

  protocol::Outcome outcome;
  std::vector<std::shared_ptr<void>> data = {};
  std::shared_ptr<sys::Segment> slot = {};  // The mapping, if they lie in a slot.
  std::string worker = {};                  // Its title, in a shared pool.
};

// A run of tasks' results, in order. One thread uses it at a time.
class Feed {
 public:
  virtual ~Feed() = default;

  virtual void supply(protocol::Task task) = 0;

  // Empty if the next one is not there within `timeout`.
  virtual std::optional<TaskResult> take(std::chrono::milliseconds timeout) = 0;

  // What holds up the next one, if that can be learnt.
  virtual std::optional<StallReport> inspect() { return std::nullopt; }
};

}  // namespace feedline::client
