#include "trainer_client/core/task_queue.hpp"

#include <algorithm>

namespace feedline::client {

bool TaskQueue::make_room(const Budget& budget) {
  if (entries_.empty()) return true;  // The oldest task runs even over the limit.
  if (budget.batch_bytes == 0) return false;
  if (ready_bytes_ + (in_flight() + 1) * budget.batch_bytes > budget.limit_bytes) return false;
  if (budget.one_at_a_time) return in_flight() == 0;
  if (entries_.size() < std::max(kFirstTasksPerExecutor * budget.executors, widened_to_))
    return true;

  const bool executors_idle = !entries_.front().delivery && in_flight() < budget.executors;
  if (!executors_idle || entries_.size() >= kMostTasksPerExecutor * budget.executors) return false;
  widened_to_ = entries_.size() + 1;
  return true;
}

protocol::Task& TaskQueue::issue(protocol::Task task) {
  task.key.number = oldest_number_ + entries_.size();
  entries_.push_back({std::move(task)});
  return entries_.back().task;
}

bool TaskQueue::awaits(std::uint64_t number) const {
  return number >= oldest_number_ && number - oldest_number_ < entries_.size() &&
         !entries_[number - oldest_number_].delivery;
}

void TaskQueue::accept(std::uint64_t number, Delivery delivery) {
  ++ready_;
  ready_bytes_ += delivery.outcome.bytes;
  entries_.at(number - oldest_number_).delivery = std::move(delivery);
}

std::optional<Delivery> TaskQueue::take() {
  if (entries_.empty() || !entries_.front().delivery) return std::nullopt;
  std::optional<Delivery> delivery = std::move(entries_.front().delivery);
  entries_.pop_front();
  ++oldest_number_;
  --ready_;
  ready_bytes_ -= delivery->outcome.bytes;
  return delivery;
}

}  // namespace feedline::client
