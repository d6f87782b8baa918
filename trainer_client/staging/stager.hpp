#pragma once

#include <deque>
#include <memory>

#include "trainer_client/pool/feed.hpp"
#include "trainer_client/staging/block_allocator.hpp"
#include "trainer_client/staging/copier.hpp"

namespace feedline::client {

// Keeps a C++ trainer's next batches on the device. It has no thread: each take() queues copies for
// whatever has arrived, so CUDA is called from the training thread alone.
class Stager {
 public:
  explicit Stager(const std::shared_ptr<DeviceApi>& api)
      : api_(api), allocator_(std::make_shared<BlockAllocator>(api)), copier_(api) {}

  // As Feed::take(). `stream` is where the tensors will be used.
  std::optional<TaskResult> take(Feed& feed, std::chrono::milliseconds timeout,
                                 StreamHandle stream);

  // Drops what it has taken from its feed.
  void clear();

  std::size_t size() const { return staged_.size(); }
  Copier& copier() { return copier_; }

 private:
  struct Staged {
    TaskResult result;
    std::shared_ptr<void> copied;  // An event.
  };

  bool stage_next(Feed& feed, std::chrono::milliseconds timeout, StreamHandle stream);

  std::shared_ptr<DeviceApi> api_;
  std::shared_ptr<BlockAllocator> allocator_;
  std::optional<TaskResult> waiting_;  // Kept until it is staged, so that a failure loses no batch.
  std::deque<Staged> staged_;
  Copier copier_;
};

// How many batches wait on the device, in C++ and in Python.
inline constexpr std::size_t kBatchesAhead = 3;

}  // namespace feedline::client
