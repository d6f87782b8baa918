#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "actors/protocol/events.hpp"
#include "actors/runtime/event_loop.hpp"

namespace feedline::runtime {

// One end of a connection that carries frames, in order, until it breaks. It deals with the kinds
// that close it and keep it alive, and passes on the rest. Dropping it closes it, which a handler
// may do.
class Wire : public std::enable_shared_from_this<Wire> {
 public:
  using Fill = std::function<void(char* frame)>;

  Wire() = default;
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  virtual ~Wire() = default;

  // Both throw ProtocolError if the peer has stopped reading.
  void send(std::string_view frame);
  void send(std::size_t bytes, const Fill& fill);

  // The last frame, kClose or kRefusal. Nothing is sent or heard afterwards.
  void send_last_frame(char kind, std::string_view reason) noexcept;

  // Sends beats, and breaks if the peer is silent. Both ends of a wire between hosts do so.
  void start_heartbeats(EventLoop& loop);

  // For the transport.
  void receive(std::string_view frame);
  void end(protocol::LinkDown loss);

  std::function<void(std::string_view frame)> on_frame;
  std::function<void(protocol::LinkDown)> on_end;  // At most once. The loss has no link id.

 private:
  // False if the peer's queue is full.
  virtual bool transmit(std::size_t bytes, const Fill& fill) = 0;

  bool try_to_send(std::string_view frame);
  void tick();

  bool has_ended_ = false;
  bool has_heard_ = false;
  int silent_ticks_ = 0;
  int idle_ticks_ = 0;
  EventLoop::Registration ticking_;
};

}  // namespace feedline::runtime
