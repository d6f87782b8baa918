#pragma once

#include <csignal>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "actors/system/segment.hpp"

namespace feedline::sys {

// Shared memory in which an executor notes what it is working on, so that its worker can tell after
// a crash or during a hang. A Python executor also writes its stack to fd(), when it crashes and on
// kStackSignal; the two processes share the file's position.
class ProgressCell {
 public:
  static constexpr int kStackSignal = SIGURG;  // Ignored by a process that has no handler.

  struct Progress {
    std::optional<std::uint64_t> sample;
    std::uint64_t samples_at_once = 1;  // How many samples the present step is for.
    std::uint64_t task = 0;             // Counts the executor's tasks.

    bool operator==(const Progress&) const = default;
  };

  ProgressCell();
  explicit ProgressCell(Descriptor file);

  const std::shared_ptr<Segment>& memory() const { return segment_; }
  int fd() const { return segment_->fd(); }

  // False, and the task is not to be run, if the executor has been dismissed.
  bool start_task();

  // False if the executor has started no task, which it then never will.
  bool dismiss();

  void set(std::optional<std::uint64_t> sample);

  // `sample` and `samples_at_once`, for Python code to write without a call, and a word that is not
  // 0 once the executor has been dismissed.
  std::span<std::uint64_t> step() const { return words().first(3); }

  Progress get() const;

  // What was written to fd() since the last call.
  std::string take_stack() const;

 private:
  std::span<std::uint64_t> words() const;

  std::shared_ptr<Segment> segment_;
};

}  // namespace feedline::sys
