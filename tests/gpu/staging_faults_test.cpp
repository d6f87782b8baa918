#include <gmock/gmock.h>

#include "tests/gpu/simulated_cuda.hpp"
#include "tests/gpu/staging_fixture.hpp"

// What only the simulated runtime can be made to do, or can tell.
namespace feedline::testing {
namespace {

using namespace std::chrono_literals;
using StagingFaults = Staging;

TEST_F(StagingFaults, SlotsThatCannotBePinnedGoThroughAPinnedCopyWithOneWarning) {
  simulated_cuda::refuse_pinning(true);
  ::testing::internal::CaptureStderr();
  Loader loader = make_loader("cuda");
  rig::keep_busy(streams_[0], 300ms);
  EXPECT_TRUE(read_device_epoch(loader) == expected_epoch());
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::MatchesRegex("[^\n]*CUDA refused to pin[^\n]*\n"));
  simulated_cuda::refuse_pinning(false);
}

TEST_F(StagingFaults, RunningOutOfDeviceMemoryLosesNoBatch) {
  Loader loader = make_loader("cuda");
  simulated_cuda::fail_next_allocation();
  EXPECT_THROW(loader.next(streams_[0]), Error);
  EXPECT_TRUE(read_device_epoch(loader) == expected_epoch());
}

TEST_F(StagingFaults, ATrainerFarAheadOfItsDeviceHoldsOnlyAFewSlots) {
  Loader loader = make_loader("cuda");
  rig::keep_busy(streams_[0], 1s);
  std::size_t most_pinned = 0;
  while (loader.next(streams_[0]))
    most_pinned = std::max(most_pinned, simulated_cuda::census().pinned_ranges);
  // Beside the unfinished copies there are only the slots that were free or in the window then.
  EXPECT_LT(most_pinned, kBatches);
}

TEST_F(StagingFaults, ClosingInMidEpochReturnsEverythingToCuda) {
  const simulated_cuda::Census before = simulated_cuda::census();
  {
    Loader loader = make_loader("cuda");
    rig::keep_busy(streams_[0], 200ms);
    for (int step = 0; step < 3; ++step) loader.next(streams_[0]);
    EXPECT_GT(simulated_cuda::census().pinned_ranges, before.pinned_ranges);
  }
  EXPECT_EQ(simulated_cuda::census(), before);
}

}  // namespace
}  // namespace feedline::testing
