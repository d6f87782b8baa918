#include "actors/runtime/wire.hpp"

#include <algorithm>
#include <utility>

#include "actors/protocol/framing.hpp"

namespace feedline::runtime {
namespace {

using namespace protocol;

constexpr int kTicksPerBeat = 4;

}  // namespace

void Wire::send(std::string_view frame) {
  send(frame.size(), [&](char* target) { std::ranges::copy(frame, target); });
}

void Wire::send(std::size_t bytes, const Fill& fill) {
  if (has_ended_) return;
  idle_ticks_ = 0;
  if (!transmit(bytes, fill)) throw ProtocolError("the peer has stopped reading");
}

bool Wire::try_to_send(std::string_view frame) {
  return transmit(frame.size(), [&](char* target) { std::ranges::copy(frame, target); });
}

void Wire::send_last_frame(char kind, std::string_view reason) noexcept {
  if (!std::exchange(has_ended_, true)) try_to_send(kind + as_label(reason));
}

void Wire::start_heartbeats(EventLoop& loop) {
  ticking_ = loop.every(kTickPeriod, [this] { tick(); });
}

void Wire::receive(std::string_view frame) {
  if (has_ended_) return;
  const auto alive = shared_from_this();
  has_heard_ = true;
  silent_ticks_ = 0;
  const char kind = frame.empty() ? '\0' : frame.front();
  if (kind == frame::kClose || kind == frame::kRefusal) {
    end({.reason = frame.size() > 1 ? as_label(frame.substr(1)) : "it closed the connection",
         .refused = kind == frame::kRefusal});
  } else if (kind != frame::kBeat) {
    on_frame(frame);
  }
}

void Wire::end(LinkDown loss) {
  const auto alive = weak_from_this().lock();
  if (alive && !std::exchange(has_ended_, true)) on_end(std::move(loss));
}

void Wire::tick() {
  if (has_ended_) return;
  const auto alive = shared_from_this();
  if (++silent_ticks_ > (has_heard_ ? kSilenceLimitTicks : kAnswerLimitTicks)) {
    try_to_send({&frame::kClose, 1});
    end({.reason = has_heard_ ? "it has stopped answering" : "it does not answer"});
  } else if (++idle_ticks_ >= kTicksPerBeat) {
    idle_ticks_ = 0;
    try_to_send({&frame::kBeat, 1});
  }
}

}  // namespace feedline::runtime
