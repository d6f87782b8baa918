#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <numeric>

#include "pipeline/ops/recipe.hpp"
#include "pipeline/render/renderer.hpp"
#include "tests/cpp/support/images.hpp"

namespace feedline::testing {
namespace {

using namespace pipeline;

// Remembers the window that it was asked for.
struct SpyDecoder : Decoder {
  Size size() const override { return {1000, 800}; }
  void decode(Rect window, Scratch& scratch, const StripSink& sink) override {
    asked = window;
    sink({scratch.reserve(row_bytes(window.x.size())), 0, window.y.size()});
  }

  Rect asked;
};

Rect window_decoded_for(const Plan& plan) {
  SpyDecoder decoder;
  std::vector<std::byte> image(PixelFormat().bytes(plan.size()));
  Renderer().render(decoder, plan, {}, image.data());
  return decoder.asked;
}

TEST(Plan, ACropAResizeAndAFlipReadTheCropAloneAndAreOnePassUnlessTheyStartAlongY) {
  for (const bool may_start_along_y : {false, true}) {
    Plan plan({1000, 800});
    plan.crop(100, 200, {300, 400});
    plan.resize({224, 224}, Filter::kBilinear, may_start_along_y);
    plan.flip_left_right();
    EXPECT_EQ(plan.steps().size(), may_start_along_y ? 2 : 1);
    const Rect window = window_decoded_for(plan);
    EXPECT_THAT((std::array{window.x.begin, window.x.end, window.y.begin, window.y.end}),
                ::testing::ElementsAre(100, 400, 200, 600));
  }
}

TEST(Plan, ACropAfterTwoResizesStillDecodesOnlyWhatItNeeds) {
  Plan plan({1000, 800});
  plan.resize({500, 400}, Filter::kBilinear);
  plan.resize({250, 200}, Filter::kBilinear);
  plan.crop(0, 0, {10, 10});
  const Rect window = window_decoded_for(plan);
  EXPECT_LT(window.x.end, 50);
  EXPECT_LT(window.y.end, 50);
}

Plan any_plan(Size source, Random& random) {
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random.below(most)); };
  Plan plan(source);
  for (int steps = up_to(5); steps > 0; --steps) {
    const Size size = plan.size();
    const Size part{up_to(size.width), up_to(size.height)};
    switch (random.below(5)) {
      case 0:
        plan.crop(up_to(size.width - part.width + 1) - 1, up_to(size.height - part.height + 1) - 1,
                  part);
        break;
      case 1:
        plan.pad({up_to(9), up_to(9), up_to(9), up_to(9)}, static_cast<Border>(random.below(4)),
                 {static_cast<std::uint8_t>(random.below(2)), 2, 3});
        break;
      case 2:
        plan.flip_left_right();
        break;
      default:
        plan.resize({up_to(120), up_to(120)}, static_cast<Filter>(random.below(4)));
    }
  }
  return plan;
}

TEST(Renderer, GivesTheSameBytesOnEverySimdTarget) {
  const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  ASSERT_GE(targets.size(), 2);
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const Picture picture(1 + static_cast<int>(random.below(200)),
                          1 + static_cast<int>(random.below(200)), seed, 256);
    const std::string file = encode_bmp(picture);
    const Plan plan = any_plan({picture.width, picture.height}, random);
    const PixelFormat format{static_cast<Layout>(seed % 2)};
    std::vector<std::byte> first;
    for (const std::int64_t target : targets) {
      hwy::SetSupportedTargetsForTest(target);
      std::vector<std::byte> image(format.bytes(plan.size()));
      const auto decoder =
          open_image({reinterpret_cast<const std::uint8_t*>(file.data()), file.size()});
      Renderer().render(*decoder, plan, format, image.data());
      if (first.empty()) first = image;
      EXPECT_TRUE(image == first) << hwy::TargetName(target) << ", seed " << seed;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Recipe, KnowsItsOutputSizeOnlyWhenEveryInputGivesIt) {
  const OpSpec crop{"CenterCrop", {{"size", {20, 30}}}};
  const OpSpec flip{"RandomVerticalFlip", {{"p", {0.5}}}};
  const OpSpec shorter_side{"Resize", {{"size", {10}}}, {{"interpolation", "bilinear"}}};
  EXPECT_EQ(Recipe({shorter_side, crop, flip}).output_size(), (Size{30, 20}));
  EXPECT_EQ(Recipe({crop, shorter_side}).output_size(), std::nullopt);
  EXPECT_EQ(Recipe({flip}).output_size(), std::nullopt);
}

TEST(Values, ARowHasItsTablesBitsWhetherTheyAreComputedOrLookedUp) {
  const Size size{ValueTable::kLevels + 5, 1};
  Scratch scratch;
  std::uint8_t* const rgb = scratch.reserve(row_bytes(size.width));
  std::iota(rgb, rgb + row_bytes(size.width), 0);
  Random random(1);
  int computed = 0;
  for (int round = 0; round < 200; ++round) {
    const auto three = [&] {
      return std::vector{random.uniform(-1, 1), random.uniform(0, 1e-3), random.uniform(0, 255)};
    };
    const auto values =
        Recipe({{"Normalize", {{"mean", three()}, {"std", three()}}, {{"dtype", "float32"}}}})
            .values();
    computed += values->formula ? 1 : 0;
    for (const Layout layout : {Layout::kHwc, Layout::kChw}) {
      std::vector<std::uint32_t> row(row_bytes(size.width));
      PixelFormat{layout, values}.write_row(rgb, 0, size, reinterpret_cast<std::byte*>(row.data()));
      for (std::size_t i = 0; i < row.size(); ++i) {
        const std::size_t channel = i % kChannels;
        ASSERT_EQ(row[layout == Layout::kHwc ? i : channel * size.width + i / kChannels],
                  values->bits.at(channel * ValueTable::kLevels + rgb[i]));
      }
    }
  }
  EXPECT_GT(computed, 150);
}

}  // namespace
}  // namespace feedline::testing
