#include "actors/runtime/zmq_socket.hpp"

#include <iterator>
#include <string>
#include <utility>
#include <zmq_addon.hpp>

#include "actors/protocol/codec.hpp"
#include "actors/system/host.hpp"

namespace feedline::runtime {
namespace {

// Cores keep far fewer messages than this in flight, so only a dead peer's queue fills.
constexpr int kMaxQueuedMessages = 16384;

}  // namespace

ZmqSocket::ZmqSocket(EventLoop& loop, std::shared_ptr<zmq::context_t> context,
                     zmq::socket_type type, std::function<void()> on_readable)
    : loop_(loop),
      context_(std::move(context)),
      socket_(*context_, type),
      on_readable_(std::make_shared<std::function<void()>>(std::move(on_readable))) {
  socket_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::sndhwm, kMaxQueuedMessages);
  socket_.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(protocol::kMaxMessageBytes + 1));
  watching_ = loop.watch(socket_.get(zmq::sockopt::fd), EventLoop::Ready::kToRead, *on_readable_);
  check_soon();
}

// ZeroMQ's I/O thread blocks for ever on reporting to a monitor whose reader has gone.
ZmqSocket::~ZmqSocket() {
  if (monitor_) zmq_socket_monitor(socket_.handle(), nullptr, 0);
}

bool ZmqSocket::send(std::initializer_list<std::string_view> frames) {
  check_soon();
  std::size_t left = frames.size();
  for (const std::string_view frame : frames) {
    const auto more = --left > 0 ? zmq::send_flags::sndmore : zmq::send_flags::none;
    if (!socket_.send(zmq::buffer(frame), zmq::send_flags::dontwait | more)) return false;
  }
  return true;
}

ZmqSocket::Frames ZmqSocket::receive() {
  Frames frames;
  (void)zmq::recv_multipart(socket_, std::back_inserter(frames), zmq::recv_flags::dontwait);
  return frames;
}

void ZmqSocket::on_disconnection(std::function<void()> handler) {
  const std::string address = "inproc://monitor-" + std::to_string(sys::random_id());
  if (zmq_socket_monitor(socket_.handle(), address.c_str(), ZMQ_EVENT_DISCONNECTED) != 0) {
    throw zmq::error_t();
  }
  monitor_ = std::make_unique<ZmqSocket>(loop_, context_, zmq::socket_type::pair,
                                         [this, handler = std::move(handler)] {
                                           bool any = false;
                                           while (!monitor_->receive().empty()) any = true;
                                           if (any) handler();
                                         });
  monitor_->raw().connect(address);
}

// ZMQ_FD signals only an edge, and any operation on the socket may swallow it.
void ZmqSocket::check_soon() {
  if (std::exchange(check_posted_, true)) return;
  loop_.post([this, weak = std::weak_ptr(on_readable_)] {
    if (const auto on_readable = weak.lock()) {
      check_posted_ = false;
      (*on_readable)();
    }
  });
}

}  // namespace feedline::runtime
