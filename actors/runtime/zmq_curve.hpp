#pragma once

#include "actors/runtime/pool_key.hpp"
#include "actors/runtime/zmq_socket.hpp"

// CURVE, which encrypts a connection and proves to each end that the other has the pool's secret.
namespace feedline::runtime {

void secure_dialler(zmq::socket_t& socket, const PoolKey& key);

// CURVE alone admits anyone who knows the listener's public key. The result is the authenticator
// that checks the dialler's: it must outlive the socket, and be the only one of its context.
[[nodiscard]] std::shared_ptr<void> secure_listener(EventLoop& loop,
                                                    const std::shared_ptr<zmq::context_t>& context,
                                                    zmq::socket_t& socket, const PoolKey& key);

}  // namespace feedline::runtime
