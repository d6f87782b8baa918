#include "actors/runtime/zmq_socket.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "actors/protocol/framing.hpp"
#include "actors/system/host.hpp"

namespace feedline::runtime {
namespace {

// Grants keep far fewer frames than this in flight, so only a dead peer's queue fills.
constexpr int kMaxQueuedFrames = 16384;
constexpr int kFramesPerTurn = 64;
constexpr int kMaxSockets = 32768;

// Even a call that does not wait polls for ZeroMQ's own commands, and SA_RESTART restarts no poll.
// An interrupted call has done nothing, so a message of several parts is retried part by part.
template <class Call>
auto despite_signals(const Call& call) {
  for (;;) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

}  // namespace

std::shared_ptr<zmq::context_t> make_zmq_context(int io_threads) {
  return std::make_shared<zmq::context_t>(io_threads, kMaxSockets);
}

// Each I/O thread encrypts about a gigabyte a second.
std::shared_ptr<zmq::context_t> make_tcp_context() {
  // glibc returns freed memory to the kernel, so that each frame would be faulted in afresh, until
  // it has seen a large block freed. Unlike mallopt(), this overrides no setting of the trainer's.
  const zmq::message_t large_block(std::size_t{30} << 20U);
  return make_zmq_context(
      static_cast<int>(std::clamp(sys::available_resources().cpus / 2, 1U, 4U)));
}

ZmqSocket::ZmqSocket(EventLoop& loop, std::shared_ptr<zmq::context_t> context,
                     zmq::socket_type type, std::function<void(Frames)> on_message)
    : loop_(loop),
      context_(std::move(context)),
      socket_(*context_, type),
      on_message_(std::make_shared<std::function<void(Frames)>>(std::move(on_message))) {
  socket_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::sndhwm, kMaxQueuedFrames);
  socket_.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(protocol::frame::kMaxBytes));
  watching_ =
      loop.watch(socket_.get(zmq::sockopt::fd), EventLoop::Ready::kToRead, [this] { read(); });
  read_soon();
}

// ZeroMQ's I/O thread blocks for ever on reporting to a monitor whose reader has gone.
ZmqSocket::~ZmqSocket() {
  if (monitor_) zmq_socket_monitor(socket_.handle(), nullptr, 0);
}

void ZmqSocket::bind(const std::string& endpoint) {
  despite_signals([&] { socket_.bind(endpoint); });
}

void ZmqSocket::connect(const std::string& endpoint) {
  despite_signals([&] { socket_.connect(endpoint); });
}

bool ZmqSocket::send(Frames frames) {
  using Flags = zmq::send_flags;
  read_soon();
  for (zmq::message_t& frame : frames) {
    const auto flags =
        &frame == &frames.back() ? Flags::dontwait : Flags::dontwait | Flags::sndmore;
    if (!despite_signals([&] { return socket_.send(frame, flags); })) return false;
  }
  return true;
}

void ZmqSocket::read() {
  const auto on_message = on_message_;
  const long owners = on_message.use_count();
  std::vector<zmq::message_t> frames;
  for (int turn = 0; turn < kFramesPerTurn; ++turn) {
    frames.clear();
    while (frames.empty() || frames.back().more()) {
      zmq::message_t& frame = frames.emplace_back();
      if (!despite_signals([&] { return socket_.recv(frame, zmq::recv_flags::dontwait); })) return;
    }
    (*on_message)(frames);
    if (on_message.use_count() < owners) return;
  }
  read_soon();
}

void ZmqSocket::monitor(int events, std::function<void(int event, int value)> handler) {
  const std::string address = "inproc://monitor-" + std::to_string(sys::random_id());
  despite_signals([&] {
    if (zmq_socket_monitor(socket_.handle(), address.c_str(), events) != 0) throw zmq::error_t();
  });
  monitor_ = std::make_unique<ZmqSocket>(
      loop_, context_, zmq::socket_type::pair, [handler = std::move(handler)](Frames frames) {
        std::uint16_t event = 0;
        std::memcpy(&event, frames.front().data(), sizeof event);
        std::int32_t value = 0;
        std::memcpy(&value, frames.front().data<char>() + sizeof event, sizeof value);
        handler(event, value);
      });
  monitor_->raw().set(zmq::sockopt::rcvhwm, 0);  // Or a storm of events would block that thread.
  monitor_->connect(address);
}

// ZMQ_FD signals only an edge, and any operation on the socket may swallow it.
void ZmqSocket::read_soon() {
  if (std::exchange(read_posted_, true)) return;
  loop_.post([this, weak = std::weak_ptr(on_message_)] {
    if (weak.expired()) return;
    read_posted_ = false;
    read();
  });
}

}  // namespace feedline::runtime
