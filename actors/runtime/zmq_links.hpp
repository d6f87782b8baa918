#pragma once

#include <string_view>

#include "actors/runtime/network.hpp"

// Links over ZeroMQ: a DEALER for each dialled link, and one ROUTER for all accepted ones.
namespace feedline::runtime {

inline constexpr std::string_view kIpcScheme = "ipc://";

// Lets the core dial "ipc://@name".
void add_zmq_transport(Network& network);

// Accepts this user's links on a listening Unix socket, for as long as the result lives.
[[nodiscard]] EventLoop::Registration accept_zmq_links(Network& network, int listener);

}  // namespace feedline::runtime
