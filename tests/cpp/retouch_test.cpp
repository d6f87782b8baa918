#include <gmock/gmock.h>
#include <hwy/targets.h>

#include "pipeline/ops/recipe.hpp"
#include "pipeline/pillow/colour.hpp"
#include "pipeline/render/renderer.hpp"
#include "pipeline/retouch/hue.hpp"
#include "pipeline/retouch/tones.hpp"
#include "tests/cpp/support/images.hpp"

namespace feedline::testing {
namespace {

using namespace pipeline;

const OpSpec kNormalize{"Normalize", {{"mean", {0.5}}, {"std", {0.25}}}, {{"dtype", "float16"}}};
const OpSpec kErase{
    "RandomErasing", {{"p", {1}}, {"scale", {0, 1}}, {"ratio", {0.1, 9}}}, {{"value", "random"}}};

OpSpec maybe(double count) { return {"RandomApply", {{"count", {count}}, {"p", {0.5}}}}; }
OpSpec crop(double side) { return {"CenterCrop", {{"size", {side}}}}; }

OpSpec any_op(Random& random) {
  const std::array<std::string, 3> samplings{"nearest", "bilinear", "bicubic"};
  const auto odd = [&] { return 2.0 * between(random, 0, 40) + 1; };
  const std::array ops{
      OpSpec{"ColorJitter",
             {{"brightness", {0.5}}, {"contrast", {2}}, {"saturation", {2}}, {"hue", {0.5}}}},
      OpSpec{"GaussianBlur", {{"kernel_size", {odd(), odd()}}, {"sigma", {0.1, 9}}}},
      OpSpec{"RandomGrayscale", {{"p", {0.3}}}},
      OpSpec{"RandomHorizontalFlip", {{"p", {0.5}}}},
      crop(odd()),
      kErase};
  if (random.chance(0.5)) return ops.at(random.below(ops.size()));
  return {"TrivialAugmentWide",
          {{"num_magnitude_bins", {31}}, {"fill", {1, 2, 3}}},
          {{"interpolation", samplings.at(random.below(samplings.size()))}}};
}

TEST(Retouch, GivesTheSameBytesOnEverySimdTargetWhateverTheRendererDidBefore) {
  Renderer used;
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    Random random(seed);
    const int most = seed % 4 == 0 ? 5 : 100;
    const Picture picture(between(random, 1, most), between(random, 1, most), seed, 128);
    std::vector<OpSpec> specs{any_op(random), any_op(random), any_op(random)};
    if (seed % 3 == 0) specs.insert(specs.end(), {kNormalize, kErase});
    const Recipe recipe(specs);
    const Size size{picture.width, picture.height};
    const Plan plan = recipe.plan(size, seed);
    const PixelFormat format{static_cast<Layout>(seed % 2), recipe.values()};
    const auto render = [&](Renderer& renderer) {
      std::vector<std::byte> image(format.bytes(plan.size()));
      renderer.render(*open_pixels({picture.rgb.data(), size}), plan, format, image.data());
      return image;
    };
    const std::vector<std::byte> expected = render(used);
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      Renderer fresh;
      EXPECT_TRUE(render(fresh) == expected) << hwy::TargetName(target) << ", seed " << seed;
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

// Every colour that has one red, as planes and as Pillow's pixels.
struct Colours {
  static constexpr Size kSize{256, 256};

  explicit Colours(int red) {
    for (std::size_t i = 0; i < planes.pixels(); ++i) {
      const std::array<std::size_t, kChannels> colour{static_cast<std::size_t>(red), i / 256,
                                                      i % 256};
      for (int c = 0; c < kChannels; ++c) planes.plane(c)[i] = level(i, c) = colour[c];
    }
  }

  std::uint8_t& level(std::size_t pixel, int channel) {
    return wide[pixel * pillow::kPixelBytes + channel];
  }

  bool agree() {
    for (std::size_t i = 0; i < planes.pixels(); ++i) {
      for (int c = 0; c < kChannels; ++c) {
        if (planes.plane(c)[i] != level(i, c)) return false;
      }
    }
    return true;
  }

  Scratch scratch;
  Planes planes{scratch.reserve(kSize.pixels() * kChannels), kSize};
  std::vector<std::uint8_t> wide = std::vector<std::uint8_t>(kSize.pixels() * pillow::kPixelBytes);
};

TEST(Retouch, ShiftsEveryColoursHueAsPillowDoes) {
  for (int red = 0; red < 256; ++red) {
    Colours colours(red);
    const auto steps = static_cast<std::uint8_t>(red * 37);
    shift_hue(colours.planes, steps);
    pillow::rgb_to_hsv({colours.wide.data(), Colours::kSize});
    for (std::size_t i = 0; i < colours.planes.pixels(); ++i) colours.level(i, 0) += steps;
    pillow::hsv_to_rgb({colours.wide.data(), Colours::kSize});
    ASSERT_TRUE(colours.agree()) << "red " << red;
  }
}

TEST(Retouch, StretchesEveryRangeOfLevelsExactly) {
  for (int range = 1; range < 256; ++range) {
    Scratch scratch;
    Planes image{nullptr, {range + 1, 1}};
    image.levels = scratch.reserve(image.bytes());
    for (int c = 0; c < kChannels; ++c) {
      for (int i = 0; i <= range; ++i) image.plane(c)[i] = 255 - range + i;
    }
    stretch_contrast(image);
    for (int i = 0; i <= range; ++i) ASSERT_EQ(image.plane(2)[i], i * 255 / range) << range;
  }
}

TEST(Recipe, TravelsAsLevelsUnlessItErasesAfterNormalize) {
  EXPECT_TRUE(Recipe({kErase, kNormalize}).travels_as_levels());
  EXPECT_FALSE(Recipe({kNormalize, kErase}).travels_as_levels());
  const Recipe sometimes({kNormalize, maybe(1), kErase});
  EXPECT_FALSE(sometimes.travels_as_levels());
  EXPECT_NE(sometimes.values(), nullptr);
}

TEST(Recipe, KnowsItsOutputSizeIfRandomApplyCannotChangeIt) {
  EXPECT_EQ(Recipe({crop(8), maybe(1), kErase}).output_size(), (Size{8, 8}));
  EXPECT_EQ(Recipe({crop(8), maybe(3), maybe(1), crop(4), crop(8)}).output_size(), (Size{8, 8}));
  EXPECT_EQ(Recipe({crop(8), maybe(2), maybe(1), crop(4)}).output_size(), std::nullopt);
  EXPECT_EQ(Recipe({maybe(1), crop(4)}).output_size(), std::nullopt);
}

TEST(Recipe, RefusesARandomApplyThatReachesPastItsList) {
  EXPECT_THROW(Recipe({maybe(2), kErase}), std::invalid_argument);
  EXPECT_THROW(Recipe({maybe(2), maybe(2), kErase, kErase}), std::invalid_argument);
}

}  // namespace
}  // namespace feedline::testing
