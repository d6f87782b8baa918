#pragma once

#include <optional>
#include <string>

#include "actors/system/descriptor.hpp"
#include "actors/system/tcp_address.hpp"

// Plain TCP, for what ZeroMQ does not tell. Nothing here looks a name up.
namespace feedline::runtime {

bool is_numeric(const sys::TcpAddress& address);
bool is_loopback(const sys::TcpAddress& numeric);

// A socket that never blocks. It can be written once the connection has been made or has failed.
// Throws std::runtime_error if it fails at once.
sys::Descriptor start_connecting(const sys::TcpAddress& numeric);

// Whether something listens at one of this host's own addresses.
bool is_listened_on(const sys::TcpAddress& numeric);

struct TcpEnds {
  // Nothing unless `fd` is a TCP connection.
  static std::optional<TcpEnds> of(int fd);
  bool operator==(const TcpEnds&) const = default;

  int own_port = 0;
  std::string peer_host;
  int peer_port = 0;
};

}  // namespace feedline::runtime
