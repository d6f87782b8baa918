#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <zmq.hpp>

#include "actors/runtime/event_loop.hpp"

namespace feedline::runtime {

std::shared_ptr<zmq::context_t> make_zmq_context(int io_threads);

// With threads enough to encrypt batches.
std::shared_ptr<zmq::context_t> make_tcp_context();

// A ZeroMQ socket driven by the event loop. A handler may destroy it.
class ZmqSocket {
 public:
  using Frames = std::span<zmq::message_t>;

  ZmqSocket(EventLoop& loop, std::shared_ptr<zmq::context_t> context, zmq::socket_type type,
            std::function<void(Frames)> on_message);
  ~ZmqSocket();

  // For its options. Its other calls fail if a signal comes, which those below do not.
  zmq::socket_t& raw() { return socket_; }

  void bind(const std::string& endpoint);
  void connect(const std::string& endpoint);

  // Does not wait. False if the peer's queue is full; throws if a ROUTER has no such peer.
  bool send(Frames frames);

  // Passes on the messages that have come, or as many as is fair to the loop's other work.
  void read();

  // Calls `handler` with each of these ZMQ_EVENT_ flags, as it befalls a connection of this socket.
  // The value of an acceptance or a disconnection is the connection's descriptor.
  void monitor(int events, std::function<void(int event, int value)> handler);

 private:
  void read_soon();

  EventLoop& loop_;
  std::shared_ptr<zmq::context_t> context_;
  zmq::socket_t socket_;
  std::shared_ptr<std::function<void(Frames)>> on_message_;  // Its end shows the socket's.
  bool read_posted_ = false;
  EventLoop::Registration watching_;
  std::unique_ptr<ZmqSocket> monitor_;
};

}  // namespace feedline::runtime
