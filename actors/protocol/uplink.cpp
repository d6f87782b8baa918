#include "actors/protocol/uplink.hpp"

#include <algorithm>

namespace feedline::protocol {
namespace {

constexpr unsigned kTicksPerPing = 4;

// A broker that dies during a handshake looks like one with another key, but only once.
constexpr int kConvincingLockouts = 6;

constexpr const char* kUnanswered = "it has not answered yet, or its name is slow to look up";

}  // namespace

bool Uplink::tick(LinkId& last_link, Effects& out) {
  if (!is_up_) down_ticks_ = std::min(down_ticks_ + 1, kPatienceTicks);
  if (link_ != kNoLink) {
    if (++silent_ticks_ <= kSilenceLimitTicks) {
      if (++ticks_ % kTicksPerPing == 0) send(Ping{}, out);
      return false;
    }
    out.emplace_back(Close{link_});
    lost({link_, is_up_ ? "it has stopped answering" : ""});
  }
  link_ = ++last_link;
  silent_ticks_ = 0;
  hello_.attempt = link_;
  out.emplace_back(Dial{link_, endpoint_});
  send(hello_, out);
  return true;
}

void Uplink::heard() {
  silent_ticks_ = down_ticks_ = lockouts_ = 0;
  is_up_ = was_ever_up_ = true;
  last_loss_ = {};
}

void Uplink::lost(const LinkDown& loss) {
  link_ = kNoLink;
  is_up_ = false;
  last_loss_ = loss;
  lockouts_ = loss.locked_out ? std::min(lockouts_ + 1, kConvincingLockouts) : 0;
}

// A key that has worked is not given up, since the broker may be started again with the right one.
std::optional<Outage> Uplink::outage() const {
  const std::string broker = "the broker at " + endpoint_;
  if (last_loss_.refused) return Outage{broker + " refused: " + last_loss_.reason, true};
  if (lockouts_ == kConvincingLockouts) {
    return Outage{broker +
                      " did not accept the key; use a copy of the broker's own key file, and "
                      "check the address",
                  !was_ever_up_};
  }
  if (down_ticks_ < kPatienceTicks || lockouts_ > 0) return std::nullopt;
  return Outage{"cannot reach " + broker + " (" +
                (last_loss_.reason.empty() ? kUnanswered : last_loss_.reason) +
                "); check the address, and that `feedline broker` listens there"};
}

void Uplink::send(Message message, Effects& out) const {
  if (link_ != kNoLink) out.emplace_back(Send{link_, std::move(message)});
}

}  // namespace feedline::protocol
