#pragma once

#include <map>
#include <set>

#include "actors/protocol/events.hpp"

namespace feedline::worker {

// One job's slots. A slot is written by an executor, lent to the client, and free again when the
// client releases it. A retired slot is never written again, and the kernel frees it once the last
// view has gone; so retiring is always safe, and is the answer to every doubt.
class SlotPool {
 public:
  // Beyond kSpareSlots, a slot that stays free this long goes back to the system.
  static constexpr int kIdleLimitTicks = 20;
  static constexpr std::size_t kSpareSlots = 2;

  // Each slot costs the worker a descriptor, so past `max_lent` it leaves the oldest to the client.
  explicit SlotPool(std::size_t max_lent) : max_lent_(max_lent) {}

  // A free slot for `executor` to write, or kNoSlot.
  protocol::SlotId acquire(protocol::LinkId executor);

  // Adds a slot that `executor` has made and written.
  void add(protocol::SlotId id, protocol::Attachment memory, protocol::LinkId executor);

  protocol::Attachment memory(protocol::SlotId id) const;  // Null for kNoSlot.

  // The slot's memory if `peer` has yet to be sent it, and otherwise null.
  protocol::Attachment introduce(protocol::SlotId id, protocol::LinkId peer);

  // `peer` has gone, and its mappings with it.
  void forget(protocol::LinkId peer);

  void lend(protocol::SlotId id, protocol::Effects& out);
  void release(protocol::SlotId id, bool reusable, protocol::Effects& out);
  void put_back(protocol::SlotId id);
  void retire(protocol::SlotId id, protocol::Effects& out);
  void retire_idle(protocol::Effects& out);
  void retire_all(protocol::Effects& out);

  std::size_t lent() const { return lent_.size(); }

 private:
  struct Slot {
    protocol::Attachment memory;
    std::set<protocol::LinkId> peers;  // Those that have it mapped.
    int idle_ticks = 0;
  };

  std::size_t max_lent_;
  std::map<protocol::SlotId, Slot> slots_;
  std::vector<protocol::SlotId> free_;  // Oldest first.
  std::vector<protocol::SlotId> lent_;  // Oldest first.
};

}  // namespace feedline::worker
