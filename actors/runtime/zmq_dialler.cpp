#include <utility>
#include <vector>

#include "actors/runtime/key_probe.hpp"
#include "actors/runtime/resolver.hpp"
#include "actors/runtime/tcp_socket.hpp"
#include "actors/runtime/zmq_curve.hpp"
#include "actors/runtime/zmq_wires.hpp"

namespace feedline::runtime {
namespace {

using namespace protocol;

LinkDown loss_for(KeyProbe::Verdict verdict) {
  switch (verdict) {
    case KeyProbe::Verdict::kNoGreeting:
      return {.reason = "it hangs up without a greeting, as a proxy with nothing behind it does"};
    case KeyProbe::Verdict::kForeign:
      return {.reason = "what answers there is not feedline"};
    case KeyProbe::Verdict::kRejected:
      return {.reason = "it did not accept the key", .locked_out = true};
    case KeyProbe::Verdict::kAccepted:
      break;
  }
  return {.reason = "the connection broke"};
}

class Dealer : public Wire {
 public:
  Dealer(EventLoop& loop, const std::shared_ptr<zmq::context_t>& context,
         const std::optional<PoolKey>& key)
      : loop_(loop),
        key_(key),
        socket_(loop, context, zmq::socket_type::dealer,
                [this](ZmqSocket::Frames frames) { receive(frames.front().to_string_view()); }) {
    // Later than this wire can live, since a second connection would lack the first's frames.
    socket_.raw().set(zmq::sockopt::reconnect_ivl, 3'600'000);
    socket_.monitor(ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED |
                        ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_SUCCEEDED,
                    [this](int event, int /*value*/) { note(event); });
    if (key) secure_dialler(socket_.raw(), *key);
  }

  void dial_ipc(const std::string& endpoint) { socket_.connect(endpoint); }

  // ZeroMQ is given no name, since it would look it up on the thread that carries other wires.
  void dial_tcp(const sys::TcpAddress& address, Resolver& resolver) {
    if (is_numeric(address)) return connect(address);
    resolving_ = resolver.find(address, [this](const Resolver::Answer& answer) {
      if (!answer.numeric) return end({.reason = answer.failure});
      try {
        connect(*answer.numeric);
      } catch (const std::exception& error) {
        end({.reason = error.what(), .faulted = true});
      }
    });
  }

 private:
  void connect(const sys::TcpAddress& numeric) {
    socket_.raw().set(zmq::sockopt::ipv6, numeric.is_ipv6());
    socket_.connect(numeric.text());
    peer_ = numeric;
    resolving_.reset();
    for (zmq::message_t& frame : std::exchange(unsent_, {})) {
      if (!send_in_parts(frame)) throw ProtocolError("the peer has stopped reading");
    }
    start_heartbeats(loop_);
  }

  bool transmit(std::size_t bytes, const Fill& fill) override {
    zmq::message_t frame(bytes);
    fill(frame.data<char>());
    if (!resolving_) return send_in_parts(frame);
    unsent_.push_back(std::move(frame));
    return true;
  }

  bool send_in_parts(zmq::message_t& frame) {
    if (!peer_ || frame.size() <= kMaxDiallerPartBytes) return socket_.send({&frame, 1});
    std::vector<zmq::message_t> parts;
    for (std::size_t at = 0; at < frame.size(); at += kMaxDiallerPartBytes) {
      parts.emplace_back(frame.to_string_view().substr(at, kMaxDiallerPartBytes));
    }
    return socket_.send(parts);
  }

  void note(int event) {
    if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      has_shaken_hands_ = true;
      return;
    }
    if (std::exchange(has_failed_, true)) return;
    const auto alive = shared_from_this();
    socket_.read();  // The peer's last words.
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) {
      end(loss_for(KeyProbe::Verdict::kRejected));
    } else if (event == ZMQ_EVENT_CONNECT_RETRIED) {
      end({.reason = "no connection could be made"});
    } else if (peer_ && key_ && !has_shaken_hands_) {
      probe(*peer_, *key_);
    } else {
      end({.reason = "the connection broke"});
    }
  }

  void probe(const sys::TcpAddress& peer, const PoolKey& key) {
    try {
      probe_.emplace(loop_, peer, key, [this](auto verdict) { end(loss_for(verdict)); });
    } catch (const std::runtime_error&) {
      end({.reason = "the connection broke"});
    }
  }

  EventLoop& loop_;
  std::optional<PoolKey> key_;
  ZmqSocket socket_;
  EventLoop::Registration resolving_;
  std::vector<zmq::message_t> unsent_;   // Meanwhile. The sender's window bounds it.
  std::optional<sys::TcpAddress> peer_;  // On TCP, from then on.
  bool has_shaken_hands_ = false;
  bool has_failed_ = false;
  std::optional<KeyProbe> probe_;
};

}  // namespace

WireDialler make_wire_dialler(EventLoop& loop, const std::optional<PoolKey>& key) {
  return [&loop, key, context = key ? make_tcp_context() : make_zmq_context(1),
          resolver = std::make_shared<Resolver>(loop)](const std::string& endpoint,
                                                       const frame::Opening& opening) {
    auto wire = std::make_shared<Dealer>(loop, context, key);
    if (key) {
      wire->dial_tcp(sys::TcpAddress::parse(endpoint, "an address"), *resolver);
    } else if (endpoint.starts_with(kIpcScheme)) {
      wire->dial_ipc(endpoint);
    } else {
      throw ProtocolError("a pool on other hosts needs a key");
    }
    wire->send(opening.frame());
    return wire;
  };
}

}  // namespace feedline::runtime
