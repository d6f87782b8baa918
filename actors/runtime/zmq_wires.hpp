#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "actors/protocol/framing.hpp"
#include "actors/runtime/pool_key.hpp"
#include "actors/runtime/wire.hpp"
#include "actors/system/tcp_address.hpp"

// Wires over ZeroMQ: a DEALER for each dialled one, and one ROUTER for all accepted ones. TCP is
// never used without a key.
//
// ZeroMQ hides connections: it reconnects in silence, and a ROUTER can neither close one nor say
// which has broken. So a DEALER is dropped at its first failure, a ROUTER answers a peer that it
// has closed with kClose, and after a peer's disconnection it sends a beat to all, to see which
// fail.
namespace feedline::runtime {

inline constexpr std::string_view kIpcScheme = "ipc://";

// ZeroMQ allocates what a caller announces before the caller has shown a key, and has one limit for
// then and afterwards. So a dialler sends each frame in parts of at most this size.
inline constexpr std::size_t kMaxDiallerPartBytes = 16U << 10U;

using WireDialler = std::function<std::shared_ptr<Wire>(const std::string& endpoint,
                                                        const protocol::frame::Opening& opening)>;

// Dials "tcp://HOST:PORT" with a key, and "ipc://@name" with none. A wire that waits for its
// host's name to be looked up keeps what is sent, and its time to be answered has not begun.
WireDialler make_wire_dialler(EventLoop& loop, const std::optional<PoolKey>& key);

// It must keep the wire, and set its handlers. An exception refuses it.
using WireAcceptor = std::function<void(std::shared_ptr<Wire>, const protocol::frame::Opening&)>;

// Accepts this user's wires on a listening Unix socket, for as long as the result lives.
[[nodiscard]] EventLoop::Registration accept_ipc_wires(EventLoop& loop, int listener,
                                                       WireAcceptor accept);

struct TcpListener {
  sys::TcpAddress address;  // With the port that was chosen, if it was asked for 0.
  EventLoop::Registration accepting;
};

[[nodiscard]] TcpListener accept_tcp_wires(EventLoop& loop, const sys::TcpAddress& numeric,
                                           const PoolKey& key, WireAcceptor accept);

}  // namespace feedline::runtime
