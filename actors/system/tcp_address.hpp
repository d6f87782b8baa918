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
  std::string bare_host() const { return is_ipv6() ? host.substr(1, host.size() - 2) : host; }

  // These look the host's name up, and throw std::runtime_error. The second sends nothing. A name
  // means its IPv4 address, if it has one.
  TcpAddress numeric() const;
  std::string own_host_on_route() const;

  std::string host;
  int port = 0;
};

}  // namespace feedline::sys
