#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "pipeline/render/pixel_format.hpp"
#include "trainer_client/staging/copy_stream.hpp"
#include "trainer_client/staging/device_allocator.hpp"
#include "trainer_client/staging/feed.hpp"

namespace feedline::client {

// What the stagers of one loader share.
struct Staging {
  using Gauge = std::atomic<std::int64_t>;

  Staging(std::shared_ptr<DeviceApi> device, std::shared_ptr<DeviceAllocator> memory_owner,
          pipeline::PixelFormat image_format, std::function<void(const std::string&)> warning_sink,
          std::shared_ptr<Gauge> staged_gauge)
      : api(std::move(device)),
        allocator(std::move(memory_owner)),
        format(std::move(image_format)),
        warn(std::move(warning_sink)),
        staged(std::move(staged_gauge)),
        slots(api) {}

  std::shared_ptr<DeviceApi> api;
  std::shared_ptr<DeviceAllocator> allocator;
  // With a value table, the first tensor is normalised on the device.
  pipeline::PixelFormat format;
  std::function<void(const std::string&)> warn;
  std::shared_ptr<Gauge> staged;
  PinnedSlots slots;
};

// Copies a feed's batches to the device, on a stream of its own and several batches ahead. It has
// no thread: each take() queues copies for whatever has arrived, so CUDA and the framework's
// allocator are called from the training thread alone.
class Stager : public Feed {
 public:
  static constexpr std::size_t kBatchesAhead = 3;

  Stager(std::shared_ptr<Staging> staging, std::shared_ptr<Feed> source);
  Stager(const Stager&) = delete;
  Stager& operator=(const Stager&) = delete;
  ~Stager() override;

  std::optional<Parcel> take(std::chrono::milliseconds timeout, StreamHandle stream) override;
  std::optional<Holdup> inspect() override { return source_->inspect(); }

 private:
  struct Staged {
    Parcel parcel;
    std::shared_ptr<void> copied;  // An event; null if there is no tensor.
  };

  bool stage_next(std::chrono::milliseconds timeout, StreamHandle stream);
  Staged stage(const Parcel& host, StreamHandle stream);
  std::vector<const void*> pinned_sources(const Parcel& host, CopyStream::Owners& owners);
  std::shared_ptr<std::byte> bounce_buffer(std::size_t bytes);
  void normalize(const void* levels, void* values, const protocol::TensorInfo& images,
                 StreamHandle stream);

  std::shared_ptr<Staging> staging_;
  DeviceApi& api_;
  std::shared_ptr<Feed> source_;
  std::optional<Parcel> waiting_;  // Kept until it is staged, so that a failure loses no batch.
  std::deque<Staged> staged_;
  std::vector<std::shared_ptr<std::byte>> bounce_buffers_;
  std::size_t bounce_bytes_ = 0;
  protocol::Time device_wait_{};
  CopyStream copies_;
};

}  // namespace feedline::client
