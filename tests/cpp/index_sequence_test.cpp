#include "trainer_client/core/index_sequence.hpp"

#include <gmock/gmock.h>

#include <map>
#include <numeric>

namespace feedline::client {
namespace {

using Indices = std::vector<std::uint64_t>;
using Remainder = IndexSequence::Remainder;

Indices shuffled(std::uint64_t size, std::uint64_t key) {
  Indices indices;
  for (std::uint64_t position = 0; position < size; ++position)
    indices.push_back(permute(position, size, key));
  return indices;
}

// Each position that `order`'s rank takes in the rest of the epoch, with its index and seed.
using Draws = std::map<std::uint64_t, std::pair<std::uint64_t, std::uint64_t>>;

void collect(const IndexSequence& order, Position position, Draws& draws) {
  for (auto left = order.batches_from(position.offset); left > 0;
       --left, position = order.after(position)) {
    const protocol::Task task = order.task_at(position);
    for (std::size_t n = 0; n < task.indices.size(); ++n) {
      const std::uint64_t at = task.first_position + n * task.position_stride;
      EXPECT_TRUE(draws.try_emplace(at, task.indices[n], task.sample_seed(n)).second);
    }
    EXPECT_EQ(order.after(position).epoch, position.epoch + (left == 1 ? 1 : 0));
  }
}

TEST(Permutation, IsABijectionAtEverySize) {
  for (const std::uint64_t size : {1, 2, 3, 255, 256, 257, 1024, 1025, 100'003}) {
    Indices indices = shuffled(size, size);
    std::ranges::sort(indices);
    Indices all(size);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(indices, all);
  }
}

TEST(Permutation, GivesEveryOrderOfASmallSetEquallyOften) {
  std::map<Indices, int> counts;
  for (std::uint64_t key = 0; key < 12000; ++key) ++counts[shuffled(4, key)];
  EXPECT_EQ(counts.size(), 24);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 500, 90);  // Four deviations.
}

TEST(Permutation, ScattersNeighbours) {
  const Indices indices = shuffled(100'000, 5);
  double distance = 0;
  for (std::size_t i = 1; i < indices.size(); ++i) {
    distance += std::abs(static_cast<double>(indices[i]) - static_cast<double>(indices[i - 1]));
  }
  EXPECT_NEAR(distance / 1e10, 1.0 / 3, 0.005);
}

// Saved state is a place in this order, so these numbers may never change.
TEST(IndexSequence, IsTheSameInEveryRelease) {
  const protocol::Task task =
      IndexSequence{.size = 1'281'167, .batch_size = 4, .shuffle = true, .seed = 3}.task_at(
          {2, 100});
  EXPECT_EQ(task.indices, (Indices{763295, 829121, 144585, 64699}));
  EXPECT_EQ(task.sample_seed(1), 16526189673448385568ULL);
}

TEST(IndexSequence, RanksShareOutTheRestOfAnEpochAtAnyWorldAndBatchSize) {
  protocol::Random random(1);
  for (int round = 0; round < 2000; ++round) {
    IndexSequence order{
        .size = 1 + random.below(60), .shuffle = random.chance(0.5), .seed = random.bits()};
    const Position from{random.below(3), random.below(order.size)};
    Draws alone;
    collect(order, from, alone);
    ASSERT_EQ(alone.size(), order.size - from.offset);

    order.batch_size = 1 + random.below(7);
    order.world_size = 1 + random.below(9);
    order.remainder = static_cast<Remainder>(random.below(3));
    const std::uint64_t first_ranks_batches = order.batches_from(from.offset);
    Draws together;
    for (; order.rank < order.world_size; ++order.rank) {
      collect(order, from, together);
      if (order.remainder != Remainder::kExact) {
        EXPECT_EQ(order.batches_from(from.offset), first_ranks_batches);
      }
    }

    const std::uint64_t spare = alone.size() % order.world_size;
    if (order.remainder == Remainder::kPad) {
      EXPECT_EQ(together.size(), alone.size() + (order.world_size - spare) % order.world_size);
      together.erase(together.lower_bound(order.size), together.end());
    } else if (order.remainder == Remainder::kDrop) {
      alone.erase(alone.lower_bound(order.size - spare), alone.end());
    }
    EXPECT_EQ(together, alone);
  }
}

TEST(IndexSequence, DropLastLeavesOnlyWholeBatches) {
  const IndexSequence order{.size = 10, .batch_size = 4, .drop_last = true};
  EXPECT_EQ(order.batches_from(0), 2);
  EXPECT_EQ(order.after({0, 4}), (Position{1, 0}));
}

}  // namespace
}  // namespace feedline::client
