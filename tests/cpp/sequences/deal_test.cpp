#include "pipeline/mixing/deal.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "actors/protocol/random.hpp"

namespace feedline::pipeline {
namespace {

using testing::ElementsAre;

std::vector<double> some_weights(protocol::Random& random) {
  std::vector<double> weights(1 + random.bits() % 40);
  for (double& weight : weights) weight = std::pow(1 + random.bits() % 1000, 3);
  return weights;
}

TEST(Deal, EachTurnAgreesWithTheCountsBeforeIt) {
  protocol::Random random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const Deal deal(some_weights(random));
    const std::uint64_t start = random.bits() >> 2U;
    std::vector<std::uint64_t> counts = deal.counts(start);
    for (std::uint64_t turn = start; turn < start + 100; ++turn) {
      const Deal::Turn dealt = deal.at(turn);
      ASSERT_EQ(dealt.earlier, counts[dealt.part]++);
    }
    ASSERT_EQ(counts, deal.counts(start + 100));
  }
}

TEST(Deal, NoPartIsTwoTurnsFromItsShareEvenAfterATrillion) {
  protocol::Random random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<double> weights = some_weights(random);
    const double total = std::reduce(weights.begin(), weights.end());
    const std::uint64_t turns = random.bits() >> 24U;
    const std::vector<std::uint64_t> counts = Deal(weights).counts(turns);
    for (std::size_t part = 0; part < weights.size(); ++part) {
      ASSERT_NEAR(static_cast<double>(counts[part]),
                  static_cast<double>(turns) * weights[part] / total, 1.7);
    }
  }
}

TEST(Deal, APartWithNoWeightHasNoTurn) {
  EXPECT_THAT(Deal(std::vector{0.0, 1e-300, 0.0}).counts(1ULL << 62U),
              ElementsAre(0, 1ULL << 62U, 0));
  EXPECT_THAT(Deal(std::vector{1e-60, 0.0, 1.0}).counts(100), ElementsAre(0, 0, 100));
}

TEST(Deal, RefusesWhatAreNotWeights) {
  for (const std::vector<double>& weights :
       {std::vector<double>{}, {0.0}, {1.0, -1.0}, {1.0, HUGE_VAL}, {std::nan("")}}) {
    EXPECT_THROW(Deal{weights}, std::invalid_argument);
  }
}

}  // namespace
}  // namespace feedline::pipeline
