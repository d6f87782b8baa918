#include <gmock/gmock.h>

#include <algorithm>
#include <future>

#include "tests/gpu/simulated_cuda.hpp"
#include "tests/gpu/staging_fixture.hpp"
#include "trainer_client/staging/stager.hpp"

// What only the simulated runtime can be made to do, or can tell.
namespace feedline::testing {
namespace {

using namespace std::chrono_literals;
using StagingFaults = Staging;

TEST_F(StagingFaults, TheSimulationFindsARaceEvenIfTheWorkRunsInTheRightOrder) {
  std::array<char, 3> memory{};
  auto& [weights, copy, other] = memory;
  std::promise<void> was_read;
  simulated_cuda::copy_in_kernel(&copy, &weights, 1, streams_[0]);
  simulated_cuda::enqueue(streams_[0], [&] { was_read.set_value(); });
  was_read.get_future().wait();

  simulated_cuda::copy_in_kernel(&other, &weights, 1, streams_[1]);
  EXPECT_EQ(simulated_cuda::take_races(), "") << "two reads are no race";
  simulated_cuda::reuse(&weights, 1, streams_[1]);
  EXPECT_EQ(simulated_cuda::take_races(), "another use of a free block may overtake a kernel\n");

  ASSERT_TRUE(api_->pin(&copy, 1));
  api_->unpin(&copy);
  EXPECT_EQ(simulated_cuda::take_races(), "freeing or unpinning may overtake a kernel\n");

  const auto read = client::make_event(api_);
  api_->record(read.get(), streams_[0]);
  api_->make_wait(streams_[1], read.get());
  simulated_cuda::reuse(&weights, 1, streams_[1]);
  api_->synchronize(streams_[1]);
  simulated_cuda::reuse(&weights, 1, streams_[0]);
  api_->synchronize(streams_[0]);
  EXPECT_EQ(simulated_cuda::take_races(), "") << "an event and a wait order them";
}

TEST_F(StagingFaults, ACopyThatFailsHalfwayKeepsItsMemoryUntilItHasEnded) {
  client::Copier copies(api_);
  const auto slot = sys::Segment::create(1);
  char on_device = 0;
  ASSERT_TRUE(api_->pin(slot->bytes().data(), 1));
  const auto fail_halfway = [&](client::StreamHandle side) {
    api_->copy_to_device(&on_device, slot->bytes().data(), 1, side);
    throw Error("the second copy was refused");
  };
  std::shared_ptr<void> owner(slot->bytes().data(), [&](void* data) { api_->unpin(data); });
  EXPECT_THROW(copies.run(streams_[0], {std::move(owner)}, fail_halfway), Error);
  copies.release_finished();
}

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
  Loader loader = make_loader("cuda", DType::kFloat32, Layout::kCHW, 1);
  rig::keep_busy(streams_[0], 1s);
  std::size_t most_pinned = 0;
  while (loader.next(streams_[0]))
    most_pinned = std::max(most_pinned, simulated_cuda::census().pinned_ranges);
  // Beside the unfinished copies there are only the slots that were free or in the queue then.
  EXPECT_LT(most_pinned, kBatches);
}

TEST_F(StagingFaults, WaitingForTheTrainersOwnDeviceIsNotBlamedOnTheLoader) {
  Loader loader = make_loader("cuda");
  const auto waited = [&] { return loader.stats().at("feedline_client_wait_seconds_total"); };
  loader.next(streams_[0]);
  const double before = waited();
  rig::keep_busy(streams_[0], 4s);
  while (loader.next(streams_[0])) ASSERT_TRUE(wait_until_ready(loader));
  EXPECT_LT(waited() - before, 2) << "the device's 4 s were counted";
}

TEST_F(StagingFaults, AStreamNeedNotOutliveItsBatches) {
  Loader loader = make_loader("cuda");
  auto* const stream = static_cast<CUstream_st*>(api_->create_stream());
  rig::keep_busy(stream, 100ms);
  loader.next(stream);
  api_->synchronize(stream);
  api_->destroy_stream(stream);
  EXPECT_EQ(read_device_epoch(loader).size(), kBatches - 1);
}

TEST_F(StagingFaults, ClosingInMidEpochReturnsEverythingToCuda) {
  const simulated_cuda::Census before = simulated_cuda::census();
  Loader loader = make_loader("cuda");
  rig::keep_busy(streams_[0], 200ms);
  for (int step = 0; step < 3; ++step) loader.next(streams_[0]);
  EXPECT_GT(simulated_cuda::census().pinned_ranges, before.pinned_ranges);
  loader.close();
  EXPECT_EQ(simulated_cuda::census(), before);
}

}  // namespace
}  // namespace feedline::testing
