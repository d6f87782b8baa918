#pragma once

#include <gtest/gtest.h>

#include <array>

#include "tests/cpp/support/images.hpp"
#include "tests/cpp/support/loading.hpp"
#include "tests/gpu/rig.hpp"

namespace feedline::testing {

// A device, two streams of a trainer's, and a source whose host batches are the right answer.
class Staging : public ::testing::Test {
 protected:
  static constexpr int kBatchSize = 4;
  static constexpr int kBatches = 24;

  void SetUp() override {
    try {
      device_name_ = rig::select_device();
    } catch (const Error& error) {
      GTEST_SKIP() << "needs a real GPU: " << error.what();
    }
    api_ = client::open_cuda_device(0);
    for (CUstream_st*& stream : streams_) stream = static_cast<CUstream_st*>(api_->create_stream());
    paths_ = folder_.write_photos(kBatchSize * kBatches);
  }

  void TearDown() override {
    if (!api_) return;
    for (CUstream_st* const stream : streams_) {
      api_->synchronize(stream);
      api_->destroy_stream(stream);
    }
    if (mirror_ != nullptr) api_->free_pinned(mirror_);
  }

  Loader make_loader(const char* device, DType dtype = DType::kFloat32,
                     Layout layout = Layout::kCHW, int num_workers = 2) const {
    std::vector<ops::Op> transform{ops::RandomResizedCrop({37, 50})};
    if (dtype != DType::kUint8)
      transform.push_back(ops::Normalize({0.4, 0.5, 0.6}, {0.2, 0.25, 0.3}, dtype));
    return Loader(
        sources::ImageList(paths_, count_up(paths_.size()), transform, layout),
        {.batch_size = kBatchSize, .shuffle = true, .num_workers = num_workers, .device = device});
  }

  std::vector<std::string> expected_epoch(DType dtype = DType::kFloat32,
                                          Layout layout = Layout::kCHW) const {
    Loader host = make_loader("cpu", dtype, layout, 0);
    return read_epoch(host);
  }

  // Queues a read of the batch, as a training step would. Its bytes are in finish_reads().
  void queue_read(const Batch& batch, CUstream_st* stream) {
    constexpr std::size_t kMirrorBytes = 8U << 20U;
    // Allocated once, because allocating pinned memory may wait for the device.
    if (mirror_ == nullptr) mirror_ = static_cast<char*>(api_->allocate_pinned(kMirrorBytes));
    const std::size_t begin = mirror_used_;
    for (const Tensor* const tensor : {&batch.images, &batch.labels}) {
      ASSERT_EQ(tensor->cuda_device(), 0);
      ASSERT_LE(mirror_used_ + tensor->size_bytes(), kMirrorBytes);
      rig::copy_to_host(mirror_ + mirror_used_, tensor->data(), tensor->size_bytes(), stream);
      mirror_used_ += tensor->size_bytes();
    }
    reads_.emplace_back(mirror_ + begin, mirror_used_ - begin);
  }

  std::vector<std::string> finish_reads() {
    for (CUstream_st* const stream : streams_) api_->synchronize(stream);
    std::vector<std::string> batches(reads_.begin(), reads_.end());
    reads_.clear();
    mirror_used_ = 0;
    return batches;
  }

  std::vector<std::string> read_device_epoch(Loader& loader) {
    while (const auto batch = loader.next(streams_[0])) queue_read(*batch, streams_[0]);
    return finish_reads();
  }

  static bool wait_until_ready(const Loader& loader) {
    return eventually([&] { return queue_depth(loader, "in_flight") == 0; });
  }

  std::string device_name_;
  std::shared_ptr<client::DeviceApi> api_;
  std::array<CUstream_st*, 2> streams_{};
  std::vector<std::string> paths_;

 private:
  TemporaryFolder folder_;
  char* mirror_ = nullptr;
  std::size_t mirror_used_ = 0;
  std::vector<std::string_view> reads_;
};

}  // namespace feedline::testing
