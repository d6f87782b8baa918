#pragma once

#include <deque>
#include <memory>
#include <span>

#include "trainer_client/staging/pinned_slots.hpp"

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

  // A trainer that runs far ahead of its GPU is held back here, or it would hold ever more slots.
  static constexpr std::size_t kMaxUnfinishedCopies = 8;

  explicit Copier(std::shared_ptr<DeviceApi> api);
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  // Only a slot that is pinned can be copied from or to.
  PinnedSlots::Answer pin(const std::shared_ptr<sys::Segment>& slot) { return slots_.pin(slot); }

  // The copies follow the work that `stream` has so far, which may be using or making the device's
  // memory. `owners` keep both ends from being reused, and are held until the copies have ended.
  // Gives an event that happens then.
  std::shared_ptr<void> copy(Direction direction, const sys::Segment& slot,
                             std::span<const Piece> pieces, StreamHandle stream,
                             std::vector<std::shared_ptr<void>> owners);

  // Lets go of what finished copies held.
  void release_finished();

 private:
  struct Copy {
    std::shared_ptr<void> ended;
    std::vector<std::shared_ptr<void>> owners;
  };

  std::shared_ptr<DeviceApi> api_;
  PinnedSlots slots_;
  std::shared_ptr<void> fence_;  // An event.
  StreamHandle stream_;
  std::deque<Copy> unfinished_;
};

}  // namespace feedline::client
