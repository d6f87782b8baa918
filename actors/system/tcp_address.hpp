#pragma once

#include <string>
#include <string_view>

namespace feedline::sys {

inline constexpr std::string_view kTcpScheme = "tcp://";

struct TcpAddress {
  // Takes "tcp://HOST:PORT", where HOST is a name, an IPv4 address or an IPv6 one in brackets.
  // Throws std::invalid_argument, which calls it `what`.
  static TcpAddress parse(std::string_view text, std::string_view what, int lowest_port = 1);

  std::string text() const { return std::string(kTcpScheme) + host + ":" + std::to_string(port); }
  bool is_ipv6() const { return host.starts_with('['); }
  bool is_wildcard() const { return host == "0.0.0.0" || host == "[::]"; }

  // These look the host's name up, and throw std::runtime_error. The second sends nothing.
  TcpAddress numeric() const;
  std::string own_host_on_route() const;

  std::string host;
  int port = 0;
};

}  // namespace feedline::sys
