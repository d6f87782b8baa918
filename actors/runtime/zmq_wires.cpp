#include "actors/runtime/zmq_wires.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <map>

#include "actors/protocol/codec.hpp"
#include "actors/runtime/zmq_curve.hpp"
#include "actors/system/host.hpp"
#include "actors/system/unix_socket.hpp"

// ZeroMQ hides connections: it reconnects in silence, and a ROUTER can neither close one nor say
// which has broken. So a DEALER is dropped at its first failure, a ROUTER answers a peer that it
// has closed with kClose, and after any disconnection it sends a beat to all, to see which fail.
namespace feedline::runtime {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using Context = std::shared_ptr<zmq::context_t>;

// Each I/O thread encrypts about a gigabyte a second.
Context make_tcp_context() {
  // glibc returns freed memory to the kernel, so that each frame would be faulted in afresh, until
  // it has seen a large block freed. Unlike mallopt(), this overrides no setting of the trainer's.
  const zmq::message_t large_block(std::size_t{30} << 20U);
  return make_zmq_context(
      static_cast<int>(std::clamp(sys::available_resources().cpus / 2, 1U, 4U)));
}

zmq::message_t make_frame(std::size_t bytes, const Wire::Fill& fill) {
  zmq::message_t frame(bytes);
  fill(frame.data<char>());
  return frame;
}

class Dealer : public Wire {
 public:
  Dealer(EventLoop& loop, const Context& context)
      : socket_(loop, context, zmq::socket_type::dealer,
                [this](ZmqSocket::Frames frames) { receive(frames.front().to_string_view()); }) {
    socket_.monitor(ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED | kHandshakeFailures,
                    [this](int event) { fail(event); });
  }

  zmq::socket_t& raw() { return socket_.raw(); }
  void connect(const std::string& endpoint) { socket_.connect(endpoint); }

 private:
  static constexpr int kHandshakeFailures = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                                            ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                                            ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

  bool transmit(std::size_t bytes, const Fill& fill) override {
    std::array frames{make_frame(bytes, fill)};
    return socket_.send(frames);
  }

  void fail(int event) {
    const auto alive = shared_from_this();
    socket_.read();  // The peer's last words.
    if ((event & kHandshakeFailures) != 0) {
      end({.reason = "it did not accept the key", .locked_out = true});
    } else {
      end({.reason = event == ZMQ_EVENT_DISCONNECTED ? "the connection broke"
                                                     : "no connection could be made"});
    }
  }

  ZmqSocket socket_;
};

class Router : public std::enable_shared_from_this<Router> {
 public:
  Router(EventLoop& loop, const Context& context, WireAcceptor accept)
      : loop_(loop),
        context_(context),
        accept_(std::move(accept)),
        socket_(loop, context, zmq::socket_type::router,
                [this](ZmqSocket::Frames frames) { read(frames); }) {
    socket_.raw().set(zmq::sockopt::router_mandatory, true);
    socket_.monitor(ZMQ_EVENT_DISCONNECTED, [this](int /*event*/) { start_probing(); });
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
  int listen_tcp(const sys::TcpAddress& address, const PoolKey& key) {
    zmq::socket_t& raw = socket_.raw();
    authenticator_ = secure_listener(loop_, context_, raw, key);
    const sys::TcpAddress numeric = address.numeric();
    raw.set(zmq::sockopt::ipv6, numeric.is_ipv6());
    raw.set(zmq::sockopt::backlog, static_cast<int>(kMaxPeers));
    raw.set(zmq::sockopt::handshake_ivl, 10'000);
    // Only the kernel can end a connection whose host has vanished.
    raw.set(zmq::sockopt::tcp_keepalive, 1);
    raw.set(zmq::sockopt::tcp_keepalive_idle, 60);
    socket_.bind(numeric.text());
    const std::string bound = raw.get(zmq::sockopt::last_endpoint);
    return std::stoi(bound.substr(bound.rfind(':') + 1));
  }

 private:
  // A broken connection's route disappears a moment after the monitor reports it.
  static constexpr auto kProbePeriod = 25ms;
  static constexpr unsigned kProbeTurns = 32;

  class Route : public Wire {
   public:
    Route(std::weak_ptr<Router> router, std::string peer)
        : router_(std::move(router)), peer_(std::move(peer)) {}

    ~Route() override {
      if (const auto router = router_.lock()) router->routes_.erase(peer_);
      say_farewell(frame::kClose, "");
    }

   private:
    bool transmit(std::size_t bytes, const Fill& fill) final {
      const auto router = router_.lock();
      return !router || router->send(peer_, make_frame(bytes, fill));
    }

    std::weak_ptr<Router> router_;
    std::string peer_;
  };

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
    // No peer sends several parts, and an empty frame is refused.
    const std::string_view frame = frames.size() == 2 ? frames.back().to_string_view() : "";
    if (const auto wire = find(peer)) {
      wire->receive(frame);
    } else if (frame.starts_with(frame::kOpen)) {
      open(peer, frame.substr(1));
    } else {
      send(peer, zmq::message_t(&frame::kClose, 1));
    }
  }

  void open(const std::string& peer, std::string_view opening) {
    const auto wire = std::make_shared<Route>(weak_from_this(), peer);
    try {
      accept_(wire, frame::Opening::read(opening));
    } catch (const std::exception& error) {
      return wire->say_farewell(frame::kRefusal, error.what());
    }
    routes_[peer] = wire;
    if (authenticator_) wire->watch_pulse(loop_);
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
  unsigned probe_turn_ = 0;
  EventLoop::Registration probing_;
};

// ZeroMQ must be told which kind of address a name has. It looks the name up again at each dial.
class AddressKinds {
 public:
  bool is_ipv6(const std::string& endpoint) {
    const auto address = sys::TcpAddress::parse(endpoint, "an address");
    try {
      if (!known_.contains(address.host)) known_[address.host] = address.numeric().is_ipv6();
      return known_[address.host];
    } catch (const std::runtime_error&) {
      return false;  // So the dial fails too, which is reported.
    }
  }

 private:
  std::map<std::string, bool> known_;
};

}  // namespace

WireDialler make_wire_dialler(EventLoop& loop, const std::optional<PoolKey>& key) {
  return [&loop, key, context = key ? make_tcp_context() : make_zmq_context(1),
          kinds = std::make_shared<AddressKinds>()](const std::string& endpoint,
                                                    const frame::Opening& opening) {
    auto wire = std::make_shared<Dealer>(loop, context);
    if (key) {
      wire->raw().set(zmq::sockopt::ipv6, kinds->is_ipv6(endpoint));
      secure_dialler(wire->raw(), *key);
      wire->watch_pulse(loop);
    } else if (!endpoint.starts_with(kIpcScheme)) {
      throw ProtocolError("a pool on other hosts needs a key");
    }
    // Later than this wire can live, since a second connection would lack the first's frames.
    wire->raw().set(zmq::sockopt::reconnect_ivl, 3'600'000);
    wire->connect(endpoint);
    wire->send(opening.frame());
    return wire;
  };
}

EventLoop::Registration accept_ipc_wires(EventLoop& loop, int listener, WireAcceptor accept) {
  const auto router = std::make_shared<Router>(loop, make_zmq_context(1), std::move(accept));
  router->listen_ipc(listener);
  return router;
}

TcpListener accept_tcp_wires(EventLoop& loop, const sys::TcpAddress& address, const PoolKey& key,
                             WireAcceptor accept) {
  const auto router = std::make_shared<Router>(loop, make_tcp_context(), std::move(accept));
  try {
    return {{address.host, router->listen_tcp(address, key)}, router};
  } catch (const std::exception& error) {
    throw std::runtime_error("cannot listen on " + address.text() + ": " + error.what() +
                             "; give --listen a free port and one of this host's addresses");
  }
}

}  // namespace feedline::runtime
