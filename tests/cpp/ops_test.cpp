#include "feedline/ops.hpp"

#include <gmock/gmock.h>

#include "feedline/loader.hpp"
#include "tests/cpp/support/images.hpp"
#include "tests/cpp/support/loading.hpp"

namespace feedline::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class CppOps : public ::testing::Test {
 protected:
  std::vector<std::string> epoch(std::vector<ops::Op> transform, int num_workers = 0) const {
    transform.insert(transform.begin(), ops::Resize({24, 32}));
    Loader loader(sources::ImageList(paths_, count_up(paths_.size()), transform),
                  {.batch_size = 4, .seed = 1, .num_workers = num_workers});
    return read_epoch(loader);
  }

  TemporaryFolder folder_;
  std::vector<std::string> paths_ = folder_.write_photos(12);
};

TEST_F(CppOps, EachChangesTheImagesAlikeHereAndInExecutors) {
  const std::vector<ops::Op> all{
      ops::ColorJitter(0.4, 0.4, 0.2, 0.1),
      ops::ColorJitter({.hue = {0.1, 0.2}}),
      ops::RandomGrayscale(0.5),
      ops::GaussianBlur({3, 9}, {1.5}),
      ops::RandomSolarize(128),
      ops::RandAugment(),
      ops::TrivialAugmentWide({.interpolation = ops::Interpolation::kBilinear, .fill = {1, 2, 3}}),
      ops::RandomErasing(1, {.random_value = true})};
  const std::vector<std::string> plain = epoch({});
  for (const ops::Op& op : all) EXPECT_NE(epoch({op}), plain) << op.name;
  const std::vector<ops::Op> recipe{ops::RandomApply(all, 0.8), ops::Normalize({0.5}, {0.25}),
                                    ops::RandomErasing(1, {.value = {-0.5}})};
  EXPECT_EQ(epoch(recipe, 2), epoch(recipe));
}

TEST_F(CppOps, RandomApplyDoesOrPassesOverAllThatItHolds) {
  const ops::Op invert = ops::RandomSolarize(0, 1);
  const ops::Op grey = ops::RandomGrayscale(1);
  const ops::Op never = ops::RandomApply({ops::CenterCrop(2), ops::RandomApply({grey}, 1)}, 0);
  EXPECT_EQ(epoch({ops::RandomApply({never, invert}, 1), grey}), epoch({invert, grey}));
}

TEST_F(CppOps, AWrongArgumentIsNamed) {
  EXPECT_THAT([] { ops::GaussianBlur(4); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("kernel_size must be odd, got 4")));
  EXPECT_THAT([] { ops::Resize(4, ops::Interpolation::kNearest); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("got \"nearest\"")));
  EXPECT_THAT([&] { epoch({ops::RandomErasing(1, {.value = {0.5}})}); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("unless the op follows Normalize")));
}

}  // namespace
}  // namespace feedline::testing
