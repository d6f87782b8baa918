#include "pipeline/tokens/packing.hpp"

#include <gmock/gmock.h>

#include <limits>
#include <numeric>
#include <stdexcept>

#include "actors/protocol/random.hpp"

namespace feedline::pipeline {
namespace {

using testing::ElementsAre;
using Lengths = std::vector<std::int32_t>;

Lengths some_lengths(protocol::Random& random, std::size_t count, std::uint64_t least,
                     std::uint64_t most) {
  Lengths lengths(count);
  for (std::int32_t& length : lengths) {
    length = static_cast<std::int32_t>(least + random.bits() % (most - least + 1));
  }
  return lengths;
}

void expect_sound(const Lengths& lengths, std::int32_t row_length) {
  const PackedRows rows = pack_rows(lengths, row_length);
  std::vector<int> uses(lengths.size());
  std::size_t next = 0;
  for (const std::uint32_t size : rows.sizes) {
    std::int64_t tokens = 0;
    for (const std::size_t end = next + size; next < end; ++next) {
      ++uses[rows.examples[next]];
      tokens += lengths[rows.examples[next]];
    }
    ASSERT_GT(tokens, 0);
    ASSERT_LE(tokens, row_length);
  }
  ASSERT_EQ(next, rows.examples.size());
  for (std::size_t example = 0; example < lengths.size(); ++example) {
    ASSERT_EQ(uses[example], lengths[example] == 0 ? 0 : 1);
  }
}

TEST(Packing, EachExampleThatHasTokensIsInOneRowThatHoldsIt) {
  protocol::Random random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    const std::uint64_t row_length = 1 + random.bits() % 1500;
    const std::uint64_t most = random.bits() % (row_length + 1);
    const std::uint64_t least = random.bits() % (most + 1);
    const std::size_t count = random.bits() % 200;
    expect_sound(some_lengths(random, count, least, most), static_cast<std::int32_t>(row_length));
  }
}

TEST(Packing, TheLongestRowsDoNotOverflow) {
  protocol::Random random(2);
  constexpr std::int32_t longest = std::numeric_limits<std::int32_t>::max();
  expect_sound(some_lengths(random, 300, longest / 5, longest / 2), longest);
}

TEST(Packing, LengthsThatAreAlikeStillFillTheirRows) {
  protocol::Random random(3);
  const Lengths lengths = some_lengths(random, 5000, 250, 450);
  const double tokens = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  EXPECT_GT(tokens / 2048 / static_cast<double>(pack_rows(lengths, 2048).sizes.size()), 0.99);
}

TEST(Packing, RowsAreTheSameOnEveryPlatform) {
  const PackedRows fitted = pack_rows(Lengths{3, 9, 0, 5, 5, 1, 7, 4, 6}, 10);
  EXPECT_THAT(fitted.examples, ElementsAre(3, 4, 1, 5, 8, 7, 6, 0));
  EXPECT_THAT(fitted.sizes, ElementsAre(2, 2, 2, 2));
  // Best fit would take three rows.
  const PackedRows searched = pack_rows(Lengths{3, 4, 3, 3, 4, 3}, 10);
  EXPECT_THAT(searched.examples, ElementsAre(4, 5, 2, 1, 0, 3));
  EXPECT_THAT(searched.sizes, ElementsAre(3, 3));
}

TEST(Packing, ALengthThatFitsNoRowIsRefused) {
  EXPECT_THROW(pack_rows(Lengths{1, 11}, 10), std::invalid_argument);
  EXPECT_THROW(pack_rows(Lengths{-1}, 10), std::invalid_argument);
}

}  // namespace
}  // namespace feedline::pipeline
