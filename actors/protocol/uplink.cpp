#include "actors/protocol/uplink.hpp"

namespace feedline::protocol {

constexpr unsigned kTicksPerPing = 4;

bool Uplink::tick(LinkId& last_link, Effects& out) {
  if (link_ != kNoLink) {
    if (++silent_ticks_ <= kSilenceLimitTicks) {
      if (++ticks_ % kTicksPerPing == 0) send(Ping{}, out);
      return false;
    }
    out.emplace_back(Close{link_});
  }
  link_ = ++last_link;
  silent_ticks_ = 0;
  hello_.attempt = link_;
  out.emplace_back(Dial{link_, endpoint_});
  send(hello_, out);
  return true;
}

void Uplink::send(Message message, Effects& out) const {
  if (link_ != kNoLink) out.emplace_back(Send{link_, std::move(message)});
}

}  // namespace feedline::protocol
