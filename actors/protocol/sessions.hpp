#pragma once

#include <map>

#include "actors/protocol/events.hpp"

namespace feedline::protocol {

inline constexpr const char* kOutOfPlace = "a message came that has no place here";

// Who is on each accepted link. A peer may redial before its old link is seen to break, and the two
// greetings may arrive in either order; only its newest link counts.
class Sessions {
 public:
  // Returns the link that the caller must now close and forget: the peer's older one, `link` itself
  // if it is the older, or kNoLink.
  [[nodiscard]] LinkId admit(LinkId link, const Hello& hello);

  bool contains(LinkId link) const { return senders_.contains(link); }
  bool is_overfull() const { return senders_.size() > kMaxPeers; }
  void forget(LinkId link);

 private:
  struct Newest {
    LinkId link = kNoLink;
    std::uint64_t attempt = 0;
  };

  std::map<LinkId, Incarnation> senders_;
  std::map<Incarnation, Newest> newest_;
};

}  // namespace feedline::protocol
