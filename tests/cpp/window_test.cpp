#include "trainer_client/core/window.hpp"

#include <gtest/gtest.h>

namespace feedline::client {
namespace {

constexpr Budget kAmple{.executors = 2, .limit_bytes = 1'000'000, .batch_bytes = 10};

std::size_t fill(Window& window, const Budget& budget) {
  while (window.make_room(budget)) window.issue({});
  return window.entries().size();
}

void complete(Window& window, std::uint64_t number) {
  Delivery delivery;
  delivery.outcome.bytes = 10;
  delivery.outcome.samples = number;
  window.accept(number, delivery);
}

TEST(Window, DoesNotGrowForASlowTrainer) {
  Window window;
  EXPECT_EQ(fill(window, kAmple), 4);
  for (std::uint64_t number = 0; number < 4; ++number) complete(window, number);
  EXPECT_EQ(fill(window, kAmple), 4);
}

TEST(Window, GrowsBehindASlowBatchUpToItsLimits) {
  for (const auto& [limit_bytes, widest] : {std::pair(1'000'000U, 32U), std::pair(75U, 7U)}) {
    const Budget budget{2, limit_bytes, 10};
    Window window;
    for (std::uint64_t number = 1; number < fill(window, budget); ++number)
      complete(window, number);
    EXPECT_EQ(window.entries().size(), widest);
  }
}

TEST(Window, RunsOneTaskWhenABatchIsOverTheLimitOrOfUnknownSize) {
  for (const Budget& budget : {Budget{2, 5, 10}, Budget{2, 1000, 0}}) {
    Window window;
    EXPECT_EQ(fill(window, budget), 1);
  }
}

TEST(Window, RunsALanesTasksOneAfterAnotherAndWithinItsByteLimit) {
  const Budget lane{.executors = 2, .limit_bytes = 35, .batch_bytes = 10, .one_at_a_time = true};
  Window window;
  for (std::uint64_t number = 0; number < 3; ++number) {
    EXPECT_EQ(fill(window, lane), number + 1);
    complete(window, number);
  }
  EXPECT_EQ(fill(window, lane), 3);
}

TEST(Window, DeliversInOrderAndOnce) {
  Window window;
  fill(window, kAmple);
  complete(window, 1);
  EXPECT_FALSE(window.take());
  EXPECT_FALSE(window.awaits(1));
  EXPECT_FALSE(window.awaits(4));
  complete(window, 0);
  EXPECT_EQ(window.take()->outcome.samples, 0);
  EXPECT_EQ(window.take()->outcome.samples, 1);
  EXPECT_FALSE(window.awaits(0));
}

}  // namespace
}  // namespace feedline::client
