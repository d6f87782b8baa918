#include "worker/core/slot_pool.hpp"

#include <algorithm>

namespace feedline::worker {

using namespace protocol;

// The most recently used slot, so that surplus ones age; and if possible one that the executor has
// mapped already, because a new mapping faults on every page.
SlotId SlotPool::acquire(LinkId executor) {
  if (free_.empty()) return kNoSlot;
  const auto mapped = std::find_if(free_.rbegin(), free_.rend(), [&](SlotId id) {
    return slots_.at(id).peers.contains(executor);
  });
  const SlotId id = mapped != free_.rend() ? *mapped : free_.back();
  std::erase(free_, id);
  return id;
}

void SlotPool::add(SlotId id, Attachment memory, LinkId executor) {
  slots_[id] = {std::move(memory), {executor}};
}

Attachment SlotPool::memory(SlotId id) const {
  return id != kNoSlot ? slots_.at(id).memory : nullptr;
}

Attachment SlotPool::introduce(SlotId id, LinkId peer) {
  if (id == kNoSlot) return nullptr;
  Slot& slot = slots_.at(id);
  return slot.peers.insert(peer).second ? slot.memory : nullptr;
}

void SlotPool::forget(LinkId peer) {
  for (auto& [id, slot] : slots_) slot.peers.erase(peer);
}

void SlotPool::lend(SlotId id, Effects& out) {
  if (id == kNoSlot) return;
  lent_.push_back(id);
  if (lent_.size() > max_lent_) retire(lent_.front(), out);
}

void SlotPool::release(SlotId id, bool reusable, Effects& out) {
  if (std::erase(lent_, id) == 0) return;
  if (reusable) {
    put_back(id);
  } else {
    retire(id, out);
  }
}

void SlotPool::put_back(SlotId id) {
  if (id == kNoSlot) return;
  slots_.at(id).idle_ticks = 0;
  free_.push_back(id);
}

void SlotPool::retire(SlotId id, Effects& out) {
  const auto slot = slots_.extract(id);
  if (!slot) return;
  std::erase(free_, id);
  std::erase(lent_, id);
  for (const LinkId peer : slot.mapped().peers) out.emplace_back(Send{peer, Retire{id}});
}

void SlotPool::retire_idle(Effects& out) {
  for (const SlotId id : free_) ++slots_.at(id).idle_ticks;
  while (free_.size() > kSpareSlots && slots_.at(free_.front()).idle_ticks > kIdleLimitTicks) {
    retire(free_.front(), out);
  }
}

void SlotPool::retire_all(Effects& out) {
  while (!slots_.empty()) retire(slots_.begin()->first, out);
}

}  // namespace feedline::worker
