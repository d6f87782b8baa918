#include "trainer_client/core/task_queue.hpp"

#include <gtest/gtest.h>

namespace feedline::client {
namespace {

constexpr Budget kAmple{.executors = 2, .limit_bytes = 1'000'000, .batch_bytes = 10};

std::size_t fill(TaskQueue& tasks, const Budget& budget) {
  while (tasks.make_room(budget)) tasks.issue({});
  return tasks.entries().size();
}

void complete(TaskQueue& tasks, std::uint64_t number) {
  Delivery delivery;
  delivery.outcome.bytes = 10;
  delivery.outcome.samples = number;
  tasks.accept(number, delivery);
}

TEST(TaskQueue, DoesNotGrowForASlowTrainer) {
  TaskQueue tasks;
  EXPECT_EQ(fill(tasks, kAmple), 4);
  for (std::uint64_t number = 0; number < 4; ++number) complete(tasks, number);
  EXPECT_EQ(fill(tasks, kAmple), 4);
}

TEST(TaskQueue, GrowsBehindASlowBatchUpToItsLimits) {
  for (const auto& [limit_bytes, widest] : {std::pair(1'000'000U, 32U), std::pair(75U, 7U)}) {
    const Budget budget{2, limit_bytes, 10};
    TaskQueue tasks;
    for (std::uint64_t number = 1; number < fill(tasks, budget); ++number) complete(tasks, number);
    EXPECT_EQ(tasks.entries().size(), widest);
  }
}

TEST(TaskQueue, RunsOneTaskWhenABatchIsOverTheLimitOrOfUnknownSize) {
  for (const Budget& budget : {Budget{2, 5, 10}, Budget{2, 1000, 0}}) {
    TaskQueue tasks;
    EXPECT_EQ(fill(tasks, budget), 1);
  }
}

TEST(TaskQueue, RunsALanesTasksOneAfterAnotherAndWithinItsByteLimit) {
  const Budget lane{.executors = 2, .limit_bytes = 35, .batch_bytes = 10, .one_at_a_time = true};
  TaskQueue tasks;
  for (std::uint64_t number = 0; number < 3; ++number) {
    EXPECT_EQ(fill(tasks, lane), number + 1);
    complete(tasks, number);
  }
  EXPECT_EQ(fill(tasks, lane), 3);
}

TEST(TaskQueue, DeliversInOrderAndOnce) {
  TaskQueue tasks;
  fill(tasks, kAmple);
  complete(tasks, 1);
  EXPECT_FALSE(tasks.take());
  EXPECT_FALSE(tasks.awaits(1));
  EXPECT_FALSE(tasks.awaits(4));
  complete(tasks, 0);
  EXPECT_EQ(tasks.take()->outcome.samples, 0);
  EXPECT_EQ(tasks.take()->outcome.samples, 1);
  EXPECT_FALSE(tasks.awaits(0));
}

}  // namespace
}  // namespace feedline::client
