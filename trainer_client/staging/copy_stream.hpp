#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "actors/protocol/events.hpp"
#include "trainer_client/staging/pinned_slots.hpp"

namespace feedline::client {

// A stream beside the trainer's, and the memory that its unfinished copies use. One thread uses it
// at a time. Its destructor waits for the copies, so it must go before whatever they write to.
class CopyStream {
 public:
  using Owners = std::vector<std::shared_ptr<void>>;

  // A trainer that runs far ahead of its GPU is held back here, or it would hold ever more slots.
  static constexpr std::size_t kMaxUnfinishedCopies = 8;

  CopyStream(std::shared_ptr<DeviceApi> api, PinnedSlots& slots);
  CopyStream(const CopyStream&) = delete;
  CopyStream& operator=(const CopyStream&) = delete;
  ~CopyStream();

  // Waits until one more copy may begin, and says for how long.
  protocol::Time make_room();

  // `work` queues its copies behind what `after` has so far, which may be using or making the
  // device's memory. `owners` are held until the copies have ended. Gives an event that happens
  // then.
  std::shared_ptr<void> run(StreamHandle after, Owners owners,
                            const std::function<void(StreamHandle)>& work);

  // Lets go of what finished copies held.
  void release_finished();

 private:
  struct Copy {
    std::shared_ptr<void> ended;
    Owners owners;
  };

  std::shared_ptr<DeviceApi> api_;
  PinnedSlots& slots_;
  std::shared_ptr<void> fence_;  // An event.
  StreamHandle stream_;
  std::deque<Copy> unfinished_;
};

}  // namespace feedline::client
