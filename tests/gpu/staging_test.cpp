#include <dlpack/dlpack.h>

#include <cstring>
#include <iostream>

#include "actors/system/host.hpp"
#include "tests/gpu/staging_fixture.hpp"
#include "trainer_client/staging/stager.hpp"

// These run on the simulated runtime and on a real GPU. They compare with EXPECT_TRUE, since a
// failure would otherwise print megabytes.
namespace feedline::testing {
namespace {

using namespace std::chrono_literals;

TEST_F(Staging, DeviceBatchesHaveTheHostsBytesInEveryTypeAndLayout) {
  for (const DType dtype : {DType::kUint8, DType::kFloat32, DType::kFloat16, DType::kBfloat16}) {
    for (const Layout layout : {Layout::kHWC, Layout::kCHW}) {
      Loader loader = make_loader("cuda", dtype, layout);
      EXPECT_TRUE(read_device_epoch(loader) == expected_epoch(dtype, layout))
          << "dtype " << static_cast<int>(dtype) << ", layout " << static_cast<int>(layout);
    }
  }
}

TEST_F(Staging, BatchesMadeOnTheTrainingThreadAreStagedToo) {
  Loader loader = make_loader("cuda:0", DType::kFloat32, Layout::kCHW, 0);
  EXPECT_TRUE(read_device_epoch(loader) == expected_epoch());
}

// Copies queue up behind the trainer's work while the executors are eager to refill the slots.
TEST_F(Staging, SlotsAreHeldUntilTheirLateCopiesFinish) {
  Loader loader = make_loader("cuda");
  for (int step = 0; const auto batch = loader.next(streams_[0]); ++step) {
    if (step % 8 == 0) rig::keep_busy(streams_[0], 200ms);
    queue_read(*batch, streams_[0]);
  }
  EXPECT_TRUE(finish_reads() == expected_epoch());
}

// One stream is slow, so its reads are still queued when their batches are dropped, and the copies
// that it staged are still queued when the other stream is handed their batches.
TEST_F(Staging, ContentIsRightUnderADelayedSideStream) {
  Loader loader = make_loader("cuda");
  for (int step = 0;; ++step) {
    CUstream_st* const stream = streams_.at(step % 6 == 0 ? 1 : 0);
    const auto batch = loader.next(stream);
    if (!batch) break;
    if (stream == streams_[1]) rig::keep_busy(stream, 300ms);
    queue_read(*batch, stream);
    ASSERT_TRUE(wait_until_ready(loader));
  }
  EXPECT_TRUE(finish_reads() == expected_epoch());
}

TEST_F(Staging, TheNextBatchesAreCopiedWhileTheTrainerComputes) {
  Loader loader = make_loader("cuda");
  // An epoch first, so that nothing is allocated or pinned while the trainer's stream is busy.
  read_device_epoch(loader);
  ASSERT_TRUE(wait_until_ready(loader));
  const auto first = loader.next(streams_[0]);
  EXPECT_EQ(queue_depth(loader, "staged"), client::kBatchesAhead);

  const auto computed = client::make_event(api_);
  rig::keep_busy(streams_[0], 3s);
  api_->record(computed.get(), streams_[0]);
  const auto second = loader.next(streams_[1]);
  api_->synchronize(streams_[1]);
  EXPECT_FALSE(api_->has_happened(computed.get())) << "the copy waited for the computation";
}

TEST_F(Staging, ABatchOutlivesItsLoaderAndExportsToDlpack) {
  const std::optional<Batch> batch = make_loader("cuda").next(streams_[0]);
  DLManagedTensor* const exported = batch->images.to_dlpack();
  EXPECT_EQ(exported->dl_tensor.device.device_type, kDLCUDA);
  exported->deleter(exported);
  queue_read(*batch, streams_[0]);
  EXPECT_TRUE(finish_reads().front() == expected_epoch().front());
}

// The same ready slot, again and again.
struct ReadyFeed : client::Feed {
  static constexpr std::int64_t kBytes = std::int64_t{256} * 3 * 224 * 224;

  void supply(protocol::Task /*task*/) override {}
  std::optional<client::TaskResult> take(std::chrono::milliseconds /*timeout*/) override {
    client::TaskResult result{{}, {{slot, slot->bytes().data()}}, slot};
    result.outcome.tensors = {{protocol::DType::kUint8, {kBytes}}};
    result.outcome.bytes = kBytes;
    return result;
  }

  std::shared_ptr<sys::Segment> slot = sys::Segment::create(kBytes);
};

// Prints the rates, and asserts only that the bytes arrive.
TEST_F(Staging, CopyRateBesideAPlainPinnedCopy) {
  constexpr std::size_t kBytes = ReadyFeed::kBytes;
  constexpr int kCopies = 20;
  CUstream_st* const stream = streams_[0];
  const auto gigabytes_a_second = [&](const std::function<void()>& copy) {
    protocol::Time start{};
    for (int round = 0; round < 2; ++round) {  // The first warms up.
      start = sys::now();
      for (int i = 0; i < kCopies; ++i) copy();
      api_->synchronize(stream);
    }
    return kCopies * kBytes / 1e9 / (sys::now() - start).count();
  };

  void* const pinned = api_->allocate_pinned(kBytes);
  void* const target = api_->allocate(kBytes);
  const double plain =
      gigabytes_a_second([&] { api_->copy_to_device(target, pinned, kBytes, stream); });

  const auto feed = std::make_shared<ReadyFeed>();
  std::memset(feed->slot->bytes().data(), 7, kBytes);
  client::Stager stager(api_);
  std::optional<client::TaskResult> result;
  const double staged = gigabytes_a_second([&] { result = stager.take(*feed, 1ms, stream); });
  std::cout << "On " << device_name_ << ": the stager copies " << staged
            << " GB/s and a plain pinned copy " << plain << " GB/s, a ratio of " << staged / plain
            << '\n';

  rig::copy_to_host(pinned, result->data[0].get(), kBytes, stream);
  api_->synchronize(stream);
  EXPECT_EQ(std::memcmp(pinned, feed->slot->bytes().data(), kBytes), 0);
  api_->free(target);
  api_->free_pinned(pinned);
}

}  // namespace
}  // namespace feedline::testing
