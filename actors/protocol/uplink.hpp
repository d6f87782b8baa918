#pragma once

#include <optional>
#include <string>
#include <utility>

#include "actors/protocol/events.hpp"

namespace feedline::protocol {

// Why a pool cannot be used just now, with the remedy.
struct Outage {
  std::string message;
  bool is_permanent = false;  // Waiting will not mend it.
};

// A client's or worker's link to the broker: dials, pings, and dials again when it breaks or falls
// silent. The broker keeps nothing from one link to the next.
class Uplink {
 public:
  // A broker that restarts within this time is not worth a word.
  static constexpr int kPatienceTicks = 8;

  Uplink(std::string endpoint, Hello hello)
      : endpoint_(std::move(endpoint)), hello_(std::move(hello)) {}

  // True if it has just dialled, as link `++last_link`. The caller must then tell the broker all
  // that it needs to know.
  [[nodiscard]] bool tick(LinkId& last_link, Effects& out);

  const std::string& endpoint() const { return endpoint_; }
  bool is(LinkId link) const { return link == link_; }
  void heard();
  void lost(const LinkDown& loss);

  // Whether the broker has answered on the present link.
  bool is_up() const { return is_up_; }
  std::optional<Outage> outage() const;

  // Dropped while there is no link.
  void send(Message message, Effects& out) const;

 private:
  std::string endpoint_;
  Hello hello_;
  LinkId link_ = kNoLink;
  unsigned ticks_ = 0;
  int silent_ticks_ = 0;
  bool is_up_ = false;
  bool was_ever_up_ = false;
  int down_ticks_ = 0;  // Up to kPatienceTicks.
  LinkDown last_loss_;
  int lockouts_ = 0;  // In a row.
};

}  // namespace feedline::protocol
