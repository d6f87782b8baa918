#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>

#include "actors/runtime/unverified_peers.hpp"
#include "actors/runtime/zmq_curve.hpp"
#include "actors/runtime/zmq_wires.hpp"
#include "actors/system/unix_socket.hpp"

namespace feedline::runtime {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using Context = std::shared_ptr<zmq::context_t>;

// What CURVE adds to a part: a name, a nonce, flags and a tag.
constexpr std::size_t kCipherBytes = 8 + 8 + 1 + 16;

// Twice as long as a dialler waits to be answered.
constexpr std::chrono::milliseconds kHandshakeLimit = 2 * kAnswerLimitTicks * kTickPeriod;

// Most descriptors are left for peers and for shared memory.
std::size_t max_unverified_peers() {
  constexpr rlim_t kMost = 1024;
  rlimit files{};
  sys::checked(::getrlimit(RLIMIT_NOFILE, &files), "reading the limit on open files");
  return std::min(files.rlim_cur / 4, kMost);
}

std::string joined(ZmqSocket::Frames parts) {
  std::size_t bytes = 0;
  for (const zmq::message_t& part : parts) bytes += part.size();
  std::string whole;
  whole.reserve(bytes);
  for (const zmq::message_t& part : parts) whole += part.to_string_view();
  return whole;
}

class Router : public std::enable_shared_from_this<Router> {
 public:
  Router(EventLoop& loop, const Context& context, WireAcceptor accept)
      : loop_(loop),
        context_(context),
        accept_(std::move(accept)),
        socket_(loop, context, zmq::socket_type::router,
                [this](ZmqSocket::Frames frames) { read(frames); }) {
    socket_.raw().set(zmq::sockopt::router_mandatory, true);
    socket_.monitor(ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED,
                    [this](int event, int fd) { note(event, fd); });
  }

  void listen_ipc(int listener) {
    zmq::socket_t& raw = socket_.raw();
    raw.set(zmq::sockopt::use_fd, sys::checked(::fcntl(listener, F_DUPFD_CLOEXEC, 0), "listening"));
    const uid_t user = ::geteuid();
    if (zmq_setsockopt(raw.handle(), ZMQ_IPC_FILTER_UID, &user, sizeof user) != 0) {
      throw zmq::error_t();
    }
    socket_.bind(std::string(kIpcScheme) + sys::socket_name(listener));
  }

  // Gives the port.
  int listen_tcp(const sys::TcpAddress& numeric, const PoolKey& key) {
    zmq::socket_t& raw = socket_.raw();
    authenticator_ = secure_listener(loop_, context_, raw, key);
    raw.set(zmq::sockopt::ipv6, numeric.is_ipv6());
    raw.set(zmq::sockopt::backlog, static_cast<int>(kMaxPeers));
    raw.set(zmq::sockopt::handshake_ivl, static_cast<int>(kHandshakeLimit.count()));
    raw.set(zmq::sockopt::maxmsgsize,
            static_cast<std::int64_t>(kMaxDiallerPartBytes + kCipherBytes));
    // Only the kernel can end a connection whose host has vanished.
    raw.set(zmq::sockopt::tcp_keepalive, 1);
    raw.set(zmq::sockopt::tcp_keepalive_idle, 60);
    socket_.bind(numeric.text());
    const std::string bound = raw.get(zmq::sockopt::last_endpoint);
    const int port = std::stoi(bound.substr(bound.rfind(':') + 1));
    unverified_.emplace(port, max_unverified_peers());
    return port;
  }

 private:
  // A broken connection's route disappears a moment after the monitor reports it.
  static constexpr auto kProbePeriod = 25ms;
  static constexpr unsigned kProbeTurns = 32;

  class Route : public Wire {
   public:
    Route(std::weak_ptr<Router> router, std::string peer, int fd)
        : router_(std::move(router)), peer_(std::move(peer)), fd_(fd) {}

    ~Route() override {
      if (const auto router = router_.lock()) router->forget(peer_, fd_);
      send_last_frame(frame::kClose, "");
    }

   private:
    bool transmit(std::size_t bytes, const Fill& fill) final {
      zmq::message_t frame(bytes);
      fill(frame.data<char>());
      const auto router = router_.lock();
      return !router || router->send(peer_, std::move(frame));
    }

    std::weak_ptr<Router> router_;
    std::string peer_;
    int fd_;
  };

  // Events and messages come in no order, so a connection may have a route before it is accepted.
  void note(int event, int fd) {
    const bool has_route = route_fds_.contains(fd);
    if (event == ZMQ_EVENT_ACCEPTED) {
      if (unverified_ && !has_route) unverified_->add(fd);
      return;
    }
    if (unverified_) unverified_->forget(fd);
    // An unverified peer's end concerns no one. On TCP, heartbeats find a route that comes after
    // its end.
    if (has_route || !unverified_) start_probing();
  }

  void forget(const std::string& peer, int fd) {
    if (routes_.erase(peer) != 0) route_fds_.extract(fd);
  }

  // False if the peer's queue is full. A peer that has gone loses its wire.
  bool send(const std::string& peer, zmq::message_t frame) {
    try {
      std::array frames{zmq::message_t(peer), std::move(frame)};
      return socket_.send(frames);
    } catch (const zmq::error_t&) {
      if (const auto wire = find(peer)) wire->end({.reason = "the connection broke"});
      return true;
    }
  }

  std::shared_ptr<Wire> find(const std::string& peer) const {
    const auto found = routes_.find(peer);
    return found != routes_.end() ? found->second.lock() : nullptr;
  }

  void read(ZmqSocket::Frames frames) {
    const std::string peer = frames.front().to_string();
    const std::string whole = frames.size() > 2 ? joined(frames.subspan(1)) : "";
    const std::string_view frame = frames.size() > 2 ? whole : frames.back().to_string_view();
    if (const auto wire = find(peer)) {
      if (frame.size() <= frame::kMaxBytes) return wire->receive(frame);
      const std::string fault = "a frame is too large";
      send(peer, zmq::message_t(frame::kRefusal + fault));
      wire->end({.reason = fault, .faulted = true});
    } else if (frame.starts_with(frame::kOpen)) {
      open(peer, zmq_msg_get(frames.back().handle(), ZMQ_SRCFD), frame.substr(1));
    } else {
      send(peer, zmq::message_t(&frame::kClose, 1));
    }
  }

  void open(const std::string& peer, int fd, std::string_view opening) {
    const auto wire = std::make_shared<Route>(weak_from_this(), peer, fd);
    try {
      accept_(wire, frame::Opening::read(opening));
    } catch (const std::exception& error) {
      return wire->send_last_frame(frame::kRefusal, error.what());
    }
    routes_[peer] = wire;
    route_fds_.insert(fd);
    if (unverified_) unverified_->forget(fd);
    if (authenticator_) wire->start_heartbeats(loop_);
    wire->receive({&frame::kBeat, 1});
    send(peer, zmq::message_t(&frame::kBeat, 1));
  }

  // Probes come ever less often after the last disconnection.
  void start_probing() {
    probe_turn_ = 0;
    if (probing_) return;
    probing_ = loop_.every(kProbePeriod, [this] {
      if (std::has_single_bit(++probe_turn_)) {
        for (const auto& route : std::map(routes_)) {
          send(route.first, zmq::message_t(&frame::kBeat, 1));
        }
      }
      if (probe_turn_ == kProbeTurns) probing_.reset();
    });
  }

  EventLoop& loop_;
  Context context_;
  WireAcceptor accept_;
  std::shared_ptr<void> authenticator_;  // On TCP.
  ZmqSocket socket_;
  std::map<std::string, std::weak_ptr<Wire>> routes_;  // By routing id.
  std::multiset<int>
      route_fds_;  // Their descriptors, which ZeroMQ may since have closed and reused.
  std::optional<UnverifiedPeers> unverified_;  // On TCP.
  unsigned probe_turn_ = 0;
  EventLoop::Registration probing_;
};

}  // namespace

EventLoop::Registration accept_ipc_wires(EventLoop& loop, int listener, WireAcceptor accept) {
  const auto router = std::make_shared<Router>(loop, make_zmq_context(1), std::move(accept));
  router->listen_ipc(listener);
  return router;
}

TcpListener accept_tcp_wires(EventLoop& loop, const sys::TcpAddress& numeric, const PoolKey& key,
                             WireAcceptor accept) {
  const auto router = std::make_shared<Router>(loop, make_tcp_context(), std::move(accept));
  try {
    return {{numeric.host, router->listen_tcp(numeric, key)}, router};
  } catch (const std::exception& error) {
    throw std::runtime_error("cannot listen on " + numeric.text() + ": " + error.what() +
                             "; give --listen a free port and one of this host's addresses");
  }
}

}  // namespace feedline::runtime
