#pragma once

#include <memory>
#include <span>

#include "trainer_client/staging/copy_stream.hpp"

namespace feedline::client {

// Copies the arrays of any batch between its slot and memory that a framework has allocated, on a
// stream of its own. Like the stager it has no thread. One thread uses it at a time.
class Copier {
 public:
  enum class Direction : std::uint8_t { kToDevice, kToHost };

  struct Piece {
    void* on_device = nullptr;
    std::uint64_t offset = 0;  // In the slot.
    std::uint64_t bytes = 0;
  };

  explicit Copier(const std::shared_ptr<DeviceApi>& api)
      : api_(api), slots_(api), stream_(api, slots_) {}

  // Only a slot that is pinned can be copied from or to.
  PinnedSlots::Answer pin(const std::shared_ptr<sys::Segment>& slot) { return slots_.pin(slot); }

  // As CopyStream::run(). `owners` keep both ends from being reused.
  std::shared_ptr<void> copy(Direction direction, const sys::Segment& slot,
                             std::span<const Piece> pieces, StreamHandle after,
                             CopyStream::Owners owners);

  void release_finished() { stream_.release_finished(); }

 private:
  std::shared_ptr<DeviceApi> api_;
  PinnedSlots slots_;
  CopyStream stream_;
};

}  // namespace feedline::client
