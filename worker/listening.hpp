#pragma once

#include <optional>
#include <string>

#include "actors/system/tcp_address.hpp"

namespace feedline::worker {

// Where a shared pool's worker listens, and the address that it gives out.
class Listening {
 public:
  // The flags' values, either of which may be empty. Throws std::invalid_argument.
  Listening(const std::string& listen, const std::string& advertise);

  // Fills in what the flags leave open from the route to the broker. Throws std::runtime_error
  // while there is none, or the broker's name is unknown.
  void complete(const sys::TcpAddress& broker);

  const sys::TcpAddress& own() const { return own_; }
  sys::TcpAddress advertised(int bound_port) const;

 private:
  sys::TcpAddress own_;
  sys::TcpAddress advertised_;
};

}  // namespace feedline::worker
