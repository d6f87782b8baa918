#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace feedline::protocol {

// What a job needs from whoever runs it: an executor's task loop, or the trainer itself.
class TaskContext {
 public:
  virtual ~TaskContext() = default;

  // Memory for the batch, aligned for tensors. A later call takes the place of an earlier one.
  virtual std::span<std::byte> reserve(std::uint64_t bytes) = 0;

  // Names the sample that is to blame if the process dies now.
  virtual void working_on(std::optional<std::uint64_t> index) = 0;
};

}  // namespace feedline::protocol
