#include "actors/runtime/zmq_curve.hpp"

#include <sodium.h>

#include <array>

namespace feedline::runtime {
namespace {

void set_key(zmq::socket_t& socket, int option, const PoolKey::Bytes& key) {
  if (zmq_setsockopt(socket.handle(), option, key.data(), key.size()) != 0) throw zmq::error_t();
}

// Answers ZeroMQ's questions by ZAP (its RFC 27).
class Authenticator {
 public:
  Authenticator(EventLoop& loop, const std::shared_ptr<zmq::context_t>& context,
                const PoolKey::Bytes& admitted)
      : admitted_(admitted),
        socket_(loop, context, zmq::socket_type::rep,
                [this](ZmqSocket::Frames request) { answer(request); }) {
    socket_.bind("inproc://zeromq.zap.01");
  }

 private:
  enum Field : std::uint8_t { kVersion, kRequestId, kMechanism = 5, kKey, kFields };

  void answer(ZmqSocket::Frames request) {
    const bool is_admitted =
        request.size() == kFields && request[kMechanism].to_string_view() == "CURVE" &&
        request[kKey].size() == admitted_.size() &&
        ::sodium_memcmp(request[kKey].data(), admitted_.data(), admitted_.size()) == 0;
    std::array<zmq::message_t, 6> reply{std::move(request[kVersion]),
                                        std::move(request[kRequestId]),
                                        zmq::message_t(is_admitted ? "200" : "400", 3)};
    socket_.send(reply);
  }

  PoolKey::Bytes admitted_;
  ZmqSocket socket_;
};

}  // namespace

void secure_dialler(zmq::socket_t& socket, const PoolKey& key) {
  set_key(socket, ZMQ_CURVE_SERVERKEY, key.listener.public_key);
  set_key(socket, ZMQ_CURVE_PUBLICKEY, key.dialler.public_key);
  set_key(socket, ZMQ_CURVE_SECRETKEY, key.dialler.secret);
}

std::shared_ptr<void> secure_listener(EventLoop& loop,
                                      const std::shared_ptr<zmq::context_t>& context,
                                      zmq::socket_t& socket, const PoolKey& key) {
  socket.set(zmq::sockopt::curve_server, true);
  set_key(socket, ZMQ_CURVE_SECRETKEY, key.listener.secret);
  socket.set(zmq::sockopt::zap_domain, "feedline");
  return std::make_shared<Authenticator>(loop, context, key.dialler.public_key);
}

}  // namespace feedline::runtime
