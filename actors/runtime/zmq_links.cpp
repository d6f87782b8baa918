#include "actors/runtime/zmq_links.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <string>

#include "actors/protocol/codec.hpp"
#include "actors/runtime/zmq_socket.hpp"
#include "actors/system/unix_socket.hpp"

// ZeroMQ hides connections: it reconnects in silence, and a ROUTER can neither close one nor say
// which has broken. So each frame starts with a byte that gives its kind. A reconnected DEALER has
// a new routing id, which has sent no kOpen and is therefore answered with kClose.
namespace feedline::runtime {
namespace {

using protocol::LinkId;

constexpr std::string_view kOpen = "O";
constexpr std::string_view kData = "D";
constexpr std::string_view kClose = "C";
constexpr std::string_view kProbe = "P";  // Ignored; sent to learn whether sending still works.

std::string data_frame(const protocol::Message& message) {
  return std::string(kData).append(protocol::encode(message));
}

void require_room(bool sent) {
  if (!sent) throw protocol::ProtocolError("the peer has stopped reading");
}

class DealerLink : public Link {
 public:
  DealerLink(Network& network, LinkId id, const std::shared_ptr<zmq::context_t>& context,
             const std::string& endpoint)
      : network_(network),
        id_(id),
        socket_(network.loop(), context, zmq::socket_type::dealer,
                [this] { network_.guard(id_, [this](Link& /*self*/) { read(); }); }) {
    socket_.on_disconnection([this] { network_.lose({id_, "the connection broke"}); });
    socket_.raw().connect(endpoint);
    require_room(socket_.send({kOpen}));
  }

  void send(protocol::Message message) override {
    require_room(socket_.send({data_frame(message)}));
  }

 private:
  void read() {
    for (auto frames = socket_.receive(); !frames.empty(); frames = socket_.receive()) {
      const std::string_view frame = frames.front().to_string_view();
      if (frame.starts_with(kData)) network_.deliver(id_, protocol::decode(frame.substr(1)));
      if (frame == kClose) network_.lose({id_, "the peer closed the connection"});
    }
  }

  Network& network_;
  LinkId id_;
  ZmqSocket socket_;
};

class Router : public std::enable_shared_from_this<Router> {
 public:
  Router(Network& network, int listener)
      : network_(network),
        socket_(network.loop(), std::make_shared<zmq::context_t>(), zmq::socket_type::router,
                [this] { read(); }),
        probing_(network.loop().every(protocol::kTickPeriod, [this] { probe(); })) {
    zmq::socket_t& raw = socket_.raw();
    raw.set(zmq::sockopt::router_mandatory, true);
    raw.set(zmq::sockopt::use_fd, sys::checked(::fcntl(listener, F_DUPFD_CLOEXEC, 0), "listening"));
    const uid_t user = ::geteuid();
    if (zmq_setsockopt(raw.handle(), ZMQ_IPC_FILTER_UID, &user, sizeof user) != 0)
      throw zmq::error_t();
    socket_.on_disconnection([this] { probes_due_ = kProbesPerDisconnection; });
    raw.bind(std::string(kIpcScheme) + sys::socket_name(listener));
  }

 private:
  // A broken connection's route disappears a moment after the monitor reports it.
  static constexpr int kProbesPerDisconnection = 4;

  class Route : public Link {
   public:
    Route(std::weak_ptr<Router> router, std::string peer)
        : router_(std::move(router)), peer_(std::move(peer)) {}
    Route(const Route&) = delete;
    Route& operator=(const Route&) = delete;

    ~Route() override {
      if (const auto router = router_.lock()) {
        router->links_.erase(peer_);
        router->send(peer_, kClose);
      }
    }

    void send(protocol::Message message) override {
      if (const auto router = router_.lock())
        require_room(router->send(peer_, data_frame(message)));
    }

   private:
    std::weak_ptr<Router> router_;
    std::string peer_;
  };

  // False if the peer's queue is full. A peer that has gone loses its link.
  bool send(const std::string& peer, std::string_view frame) noexcept {
    try {
      return socket_.send({peer, frame});
    } catch (const zmq::error_t&) {
      if (const auto link = links_.find(peer); link != links_.end()) {
        network_.lose({link->second, "the connection broke"});
      }
      return true;
    }
  }

  void read() {
    for (auto frames = socket_.receive(); !frames.empty(); frames = socket_.receive()) {
      const std::string peer = frames.front().to_string();
      const std::string_view frame = frames.back().to_string_view();
      if (const auto known = links_.find(peer); known != links_.end()) {
        const LinkId id = known->second;
        network_.guard(id, [&](Link& /*route*/) {
          if (frames.size() != 2 || !frame.starts_with(kData)) {
            throw protocol::ProtocolError("a frame is not a message");
          }
          network_.deliver(id, protocol::decode(frame.substr(1)));
        });
      } else if (frame == kOpen) {
        const LinkId id = links_[peer] = network_.next_accepted_id();
        network_.add(id, std::make_shared<Route>(weak_from_this(), peer));
      } else {
        send(peer, kClose);
      }
    }
  }

  void probe() {
    if (probes_due_ == 0) return;
    --probes_due_;
    for (const auto& [peer, id] : std::map(links_)) send(peer, kProbe);
  }

  Network& network_;
  ZmqSocket socket_;
  std::map<std::string, LinkId> links_;  // By routing id.
  int probes_due_ = 0;
  EventLoop::Registration probing_;
};

}  // namespace

void add_zmq_transport(Network& network) {
  network.add_transport(kIpcScheme, [&network, context = std::make_shared<zmq::context_t>()](
                                        const protocol::Dial& dial) {
    return std::make_shared<DealerLink>(network, dial.link, context, dial.endpoint);
  });
}

EventLoop::Registration accept_zmq_links(Network& network, int listener) {
  return std::make_shared<Router>(network, listener);
}

}  // namespace feedline::runtime
