#pragma once

#include <string>
#include <utility>

#include "actors/protocol/events.hpp"

namespace feedline::protocol {

// A client's or worker's link to the broker: dials, pings, and dials again when it breaks or falls
// silent. The broker keeps nothing from one link to the next.
class Uplink {
 public:
  Uplink(std::string endpoint, Hello hello)
      : endpoint_(std::move(endpoint)), hello_(std::move(hello)) {}

  // True if it has just dialled, as link `++last_link`. The caller must then tell the broker all
  // that it needs to know.
  [[nodiscard]] bool tick(LinkId& last_link, Effects& out);

  bool is(LinkId link) const { return link == link_; }
  void heard() { silent_ticks_ = 0; }
  void lost() { link_ = kNoLink; }

  // Dropped while there is no link.
  void send(Message message, Effects& out) const;

 private:
  std::string endpoint_;
  Hello hello_;
  LinkId link_ = kNoLink;
  unsigned ticks_ = 0;
  int silent_ticks_ = 0;
};

}  // namespace feedline::protocol
