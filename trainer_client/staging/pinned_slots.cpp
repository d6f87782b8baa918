#include "trainer_client/staging/pinned_slots.hpp"

namespace feedline::client {

PinnedSlots::~PinnedSlots() {
  for (const auto& slot : slots_) api_->unpin(slot->bytes().data());
}

PinnedSlots::Answer PinnedSlots::pin(const std::shared_ptr<sys::Segment>& slot) {
  const std::scoped_lock lock(mutex_);
  if (slots_.contains(slot)) return Answer::kPinned;
  if (refused_) return Answer::kRefused;
  refused_ = !api_->pin(slot->bytes().data(), slot->bytes().size());
  if (refused_) return Answer::kFirstRefusal;
  slots_.insert(slot);
  return Answer::kPinned;
}

void PinnedSlots::sweep() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(slots_, [&](const std::shared_ptr<sys::Segment>& slot) {
    const bool unused = slot.use_count() == 1;
    if (unused) api_->unpin(slot->bytes().data());
    return unused;
  });
}

}  // namespace feedline::client
