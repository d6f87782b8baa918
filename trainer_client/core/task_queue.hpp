#pragma once

#include <deque>
#include <optional>

#include "actors/protocol/events.hpp"

namespace feedline::client {

// A slot that the client must give back.
struct Loan {
  protocol::LinkId link = protocol::kNoLink;
  protocol::JobId job = 0;
  protocol::SlotId slot = protocol::kNoSlot;
};

struct Delivery {
  protocol::Outcome outcome;
  protocol::Attachment memory;
  Loan loan;
  std::string worker = {};  // Its title, in a shared pool.
};

struct Budget {
  std::uint64_t executors = 1;
  std::uint64_t limit_bytes = 0;
  std::uint64_t batch_bytes = 0;  // The largest known; 0 until one is.
  bool one_at_a_time = false;     // For a lane, whose tasks must not overtake one another.
};

// One iterator's tasks, from issue to delivery. Limits apply when a task is issued and at no other
// time, so a result is always accepted.
class TaskQueue {
 public:
  static constexpr std::uint64_t kFirstTasksPerExecutor = 2;
  static constexpr std::uint64_t kMostTasksPerExecutor = 16;

  struct Entry {
    protocol::Task task;
    std::optional<Delivery> delivery = {};
  };

  // Whether to issue another task. Lengthens the queue if executors idle behind a slow batch.
  bool make_room(const Budget& budget);

  // Numbers the task, whose key is otherwise complete.
  protocol::Task& issue(protocol::Task task);

  // A lane's one unanswered task, or null.
  protocol::Task* lane_task() { return in_flight() > 0 ? &entries_.back().task : nullptr; }

  // False for a duplicate, or a task that was never issued.
  bool awaits(std::uint64_t number) const;
  protocol::Task& task(std::uint64_t number) { return entries_.at(number - oldest_number_).task; }
  void accept(std::uint64_t number, Delivery delivery);

  // The oldest task's result, if it has come.
  std::optional<Delivery> take();

  const std::deque<Entry>& entries() const { return entries_; }
  std::uint64_t in_flight() const { return entries_.size() - ready_; }

 private:
  std::deque<Entry> entries_;
  std::uint64_t oldest_number_ = 0;
  std::uint64_t ready_ = 0;
  std::uint64_t ready_bytes_ = 0;
  std::uint64_t widened_to_ = 0;
};

}  // namespace feedline::client
