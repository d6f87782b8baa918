#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "actors/protocol/tensor.hpp"
#include "actors/system/process_local.hpp"
#include "feedline/error.hpp"
#include "trainer_client/staging/device_api.hpp"

namespace feedline::client {

// Owns a C++ trainer's memory on the device. It reuses a few blocks, since CUDA's own allocation
// stalls the device.
class BlockAllocator : public std::enable_shared_from_this<BlockAllocator> {
 public:
  explicit BlockAllocator(std::shared_ptr<DeviceApi> api) : api_(std::move(api)) {}

  // Memory that its last user may still be using, but only in work that `stream` is behind.
  std::shared_ptr<void> allocate(const protocol::TensorInfo& tensor, StreamHandle stream) {
    Block block = take_block(protocol::aligned(tensor.bytes()));
    api_->make_wait(stream, block.released.get());
    void* const memory = block.memory.get();
    return {memory, Return{weak_from_this(), std::move(block)}};
  }

  // The trainer will use `memory` on `stream`, and may drop it while that work is still queued.
  static void hand_over(const std::shared_ptr<void>& memory, StreamHandle stream) {
    std::get_deleter<Return>(memory)->stream = stream;
  }

 private:
  static constexpr std::size_t kMaxIdleBlocks = 24;

  struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
    std::shared_ptr<void> released;  // An event, recorded after its last user's work.
  };

  // Runs on whichever thread drops the last owner.
  struct Return {
    void operator()(void* /*memory*/) {
      if (!owner_process.is_current()) return;
      if (const auto allocator = home.lock()) allocator->take_back(std::move(block), stream);
    }

    std::weak_ptr<BlockAllocator> home;
    Block block;
    std::optional<StreamHandle> stream = {};
    sys::OwnerProcess owner_process = {};
  };

  Block take_block(std::size_t bytes) {
    {
      const std::scoped_lock lock(mutex_);
      const auto fitting = std::ranges::find_if(idle_, [&](const Block& block) {
        return block.bytes >= bytes && block.bytes / 2 <= bytes;
      });
      if (fitting != idle_.end()) {
        Block block = std::move(*fitting);
        idle_.erase(fitting);
        return block;
      }
    }
    return {{api_->allocate(bytes), [api = api_](void* memory) { api->free(memory); }},
            bytes,
            make_event(api_)};
  }

  void take_back(Block block, std::optional<StreamHandle> stream) {
    try {
      if (stream) api_->record(block.released.get(), *stream);
    } catch (const Error&) {
      return;  // With no event it cannot be reused; freeing it waits for the whole device.
    }
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(block));
    if (idle_.size() > kMaxIdleBlocks) idle_.pop_front();
  }

  std::shared_ptr<DeviceApi> api_;
  std::mutex mutex_;
  std::list<Block> idle_;  // Oldest first.
};

}  // namespace feedline::client
