#include "pipeline/render/levels.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "actors/protocol/random.hpp"

namespace feedline::pipeline {
namespace {

using protocol::Random;

std::vector<float> normalised(Random& random, std::uint64_t stride, std::uint64_t rounds) {
  const std::array means{0.485F, 0.456F, static_cast<float>(random.uniform(-2, 2))};
  const std::array deviations{0.229F, -0.5F, static_cast<float>(random.uniform(0.01, 60))};
  const std::uint64_t lowest = random.below(200);
  std::vector<float> values(3 * stride * rounds);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto level = static_cast<float>(lowest + random.below(256 - lowest));
    values[i] = (level / 255 - means.at(i / stride % 3)) / deviations.at(i / stride % 3);
  }
  return values;
}

// Whether it finds levels. If it does, they must give the same bits, in chunks of any size.
bool goes_there_and_back(const std::vector<float>& values, std::uint64_t stride, Random& random) {
  std::vector<std::uint8_t> levels(values.size());
  const auto lookup = find_levels(values, stride, levels.data());
  if (!lookup) return false;
  std::vector<float> again(values.size());
  for (std::size_t first = 0, count = 0; first < levels.size(); first += count) {
    count = std::min(1 + random.below(random.chance(0.5) ? 5 : 9000), levels.size() - first);
    look_up(*lookup, std::span(levels).subspan(first, count), first,
            reinterpret_cast<std::byte*>(again.data()));
  }
  EXPECT_EQ(std::memcmp(again.data(), values.data(), values.size() * sizeof(float)), 0);
  return true;
}

TEST(Levels, ANormalisedImageInEitherLayoutHasThem) {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    const std::uint64_t stride = round % 2 == 0 ? 1 : 2 + random.below(5000);
    const auto values = normalised(random, stride, 1 + 8000 / stride);
    EXPECT_TRUE(goes_there_and_back(values, stride, random)) << round;
  }
}

TEST(Levels, OneOddValueAnywhereIsKeptOrRefused) {
  Random random(2);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    const std::uint64_t stride = round % 2 == 0 ? 1 : 4001;
    auto values = normalised(random, stride, 1 + 8000 / stride);
    float& value = values[random.below(values.size())];
    value = std::array{std::nextafter(value, 9.0F), NAN, INFINITY, -0.0F, 1e30F, 1e-42F}.at(
        random.below(6));
    refused += goes_there_and_back(values, stride, random) ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

TEST(Levels, NoiseAndWrongShapesHaveNone) {
  Random random(3);
  std::vector<float> values(30000);
  EXPECT_TRUE(goes_there_and_back(values, 1, random));
  EXPECT_FALSE(goes_there_and_back(values, 7, random));
  for (float& value : values) value = static_cast<float>(random.uniform(0, 1));
  EXPECT_FALSE(goes_there_and_back(values, 1, random));
}

}  // namespace
}  // namespace feedline::pipeline
