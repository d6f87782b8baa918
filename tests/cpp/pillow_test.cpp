// The Python tests compare these kernels with Pillow and torch, on the processor's best
// instructions. Here the other instruction sets are held to the same bytes.
#include <gmock/gmock.h>
#include <hwy/targets.h>

#include "actors/protocol/random.hpp"
#include "pipeline/pillow/colour.hpp"
#include "pipeline/pillow/layouts.hpp"
#include "pipeline/pillow/neighbours.hpp"
#include "pipeline/pillow/tensors.hpp"
#include "tests/cpp/support/images.hpp"

namespace feedline::testing {
namespace {

using namespace pipeline;
using namespace pipeline::pillow;
using protocol::Random;
using Levels = std::vector<std::uint8_t>;

// Each array has its exact size, so that ASan sees a step past its end.
struct Image {
  explicit Image(const Picture& picture)
      : size{picture.width, picture.height}, bytes(size.pixels() * kPixelBytes) {
    unpack(picture.rgb.data(), 255, canvas());
  }
  Canvas canvas() { return {bytes.data(), size}; }

  Size size;
  Levels bytes;
};

Picture any_picture(Random& random) {
  return {between(random, 1, 70), between(random, 1, 9), random.bits(), 256};
}

float any_number(Random& random) { return static_cast<float>(between(random, -130, 130)) / 97; }

template <class Function>
void expect_the_same_everywhere(Function function) {
  const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const auto result_on = [&](std::int64_t target) {
      hwy::SetSupportedTargetsForTest(target);
      Random random(seed);
      return function(random);
    };
    const auto best = result_on(targets.front());
    for (const std::int64_t target : targets) {
      EXPECT_TRUE(result_on(target) == best) << hwy::TargetName(target) << ", seed " << seed;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(PillowKernels, EveryInstructionSetGivesTheSameImages) {
  expect_the_same_everywhere([](Random& random) {
    const Picture picture = any_picture(random);
    std::vector images(5, Image(picture));
    Image other(Picture(picture.width, picture.height, 1));
    rgb_to_hsv(images[0].canvas());
    hsv_to_rgb(images[1].canvas());
    blend(images[2].canvas(), other.canvas(), any_number(random));
    std::array<float, 9> weights{};
    for (float& weight : weights) weight = any_number(random);
    filter_3x3(other.canvas(), weights, 3, images[3].canvas());
    std::array<double, 6> matrix{};
    for (double& entry : matrix) entry = any_number(random);
    warp(Image(any_picture(random)).canvas(), matrix, random.chance(0.5), true, images[4].canvas());

    std::vector results(1, Levels(picture.rgb.size()));
    pack(Image(picture).canvas(), results[0].data());
    EXPECT_EQ(results[0], picture.rgb);
    for (const Image& image : images) results.push_back(image.bytes);
    return results;
  });
}

TEST(PillowKernels, EveryInstructionSetGivesTheSameTensors) {
  expect_the_same_everywhere([](Random& random) {
    const Picture picture = any_picture(random);
    const std::size_t pixels = picture.rgb.size() / kChannels;
    std::vector<float> planes(picture.rgb.size());
    std::vector<float> normalized(planes.size());
    to_planes(picture.rgb.data(), pixels, planes.data());
    normalize(planes.data(), pixels, random.chance(0.5), {{0.4, 0.5, 0.6}, {0.2, 0.3, 0.7}},
              normalized.data());
    return normalized;
  });
}

// With whole numbers, since only some instruction sets round a product and its sum together.
TEST(PillowKernels, EveryInstructionSetConvolvesAnySize) {
  expect_the_same_everywhere([](Random& random) {
    const Size taps{between(random, 1, 7), between(random, 1, 7)};
    const Size size{kLeastConvolved.width + between(random, 0, 40),
                    kLeastConvolved.height + between(random, 0, 5)};
    const Picture levels(size.width + taps.width - 1, size.height + taps.height - 1, 1);
    const std::vector<float> plane(levels.rgb.begin(),
                                   levels.rgb.begin() + std::ssize(levels.rgb) / kChannels);
    std::vector<float> weights(taps.pixels());
    for (float& weight : weights) weight = static_cast<float>(between(random, -9, 9));
    std::vector<float> out(size.pixels());
    convolve(plane.data(), weights.data(), taps, out.data(), size);
    return out;
  });
}

}  // namespace
}  // namespace feedline::testing
