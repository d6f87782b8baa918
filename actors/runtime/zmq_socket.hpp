#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>
#include <zmq.hpp>

#include "actors/runtime/event_loop.hpp"

namespace feedline::runtime {

// A ZeroMQ socket driven by the event loop. A handler may destroy it.
class ZmqSocket {
 public:
  using Frames = std::vector<zmq::message_t>;

  ZmqSocket(EventLoop& loop, std::shared_ptr<zmq::context_t> context, zmq::socket_type type,
            std::function<void()> on_readable);
  ZmqSocket(const ZmqSocket&) = delete;
  ZmqSocket& operator=(const ZmqSocket&) = delete;
  ~ZmqSocket();

  zmq::socket_t& raw() { return socket_; }

  // Neither waits. send() gives false if the peer's queue is full, and throws if a ROUTER has no
  // such peer. receive() gives no frames if none have come; on_readable must call it until then.
  bool send(std::initializer_list<std::string_view> frames);
  Frames receive();

  // Calls `handler` after connections of this socket have broken.
  void on_disconnection(std::function<void()> handler);

 private:
  void check_soon();

  EventLoop& loop_;
  std::shared_ptr<zmq::context_t> context_;
  zmq::socket_t socket_;
  std::shared_ptr<std::function<void()>> on_readable_;
  bool check_posted_ = false;
  EventLoop::Registration watching_;
  std::unique_ptr<ZmqSocket> monitor_;
};

}  // namespace feedline::runtime
