#include "actors/system/tcp_address.hpp"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <memory>
#include <stdexcept>

#include "actors/protocol/limits.hpp"
#include "actors/system/descriptor.hpp"

namespace feedline::sys {
namespace {

constexpr std::size_t kMaxHostBytes = 253;

bool is_host(std::string_view host) {
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  if (is_ipv6) host = host.substr(1, host.size() - 2);
  const std::string_view marks = is_ipv6 ? ":." : ".-_";
  return !host.empty() && host.size() <= kMaxHostBytes &&
         std::ranges::all_of(host, [&](unsigned char letter) {
           return std::isalnum(letter) != 0 ||
                  marks.find(static_cast<char>(letter)) != std::string_view::npos;
         });
}

std::shared_ptr<addrinfo> look_up(const TcpAddress& address) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_DGRAM;
  const std::string host = address.bare_host();
  addrinfo* found = nullptr;
  if (const int code =
          ::getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &wanted, &found)) {
    throw std::runtime_error("looking up " + address.host + ": " + ::gai_strerror(code));
  }
  const std::shared_ptr<addrinfo> all(found, ::freeaddrinfo);
  while (found != nullptr && found->ai_family != AF_INET) found = found->ai_next;
  return {all, found != nullptr ? found : all.get()};
}

std::string host_of(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  ::getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return address->sa_family == AF_INET6 ? std::string("[") + host.data() + "]" : host.data();
}

}  // namespace

TcpAddress TcpAddress::parse(std::string_view text, std::string_view what, int lowest_port) {
  const std::size_t colon = text.rfind(':');
  if (text.starts_with(kTcpScheme) && colon > kTcpScheme.size()) {
    TcpAddress address{std::string(text.substr(kTcpScheme.size(), colon - kTcpScheme.size()))};
    if (address.host == "*" && lowest_port == 0) address.host = "0.0.0.0";
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), address.port);
    if (error == std::errc() && end == text.end() && address.port >= lowest_port &&
        address.port <= 65535 && is_host(address.host)) {
      return address;
    }
  }
  throw std::invalid_argument(std::string(what) + " must be tcp://HOST:PORT, with a port from " +
                              std::to_string(lowest_port) + " to 65535, got '" +
                              protocol::as_label(text) + "'");
}

TcpAddress TcpAddress::numeric() const {
  const auto found = look_up(*this);
  return {host_of(found->ai_addr, found->ai_addrlen), port};
}

std::string TcpAddress::own_host_on_route() const {
  const auto found = look_up(*this);
  const Descriptor probe(
      checked(::socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "opening a socket"));
  checked(::connect(probe.get(), found->ai_addr, found->ai_addrlen), "finding a route to " + host);
  sockaddr_storage own{};
  socklen_t size = sizeof own;
  checked(::getsockname(probe.get(), reinterpret_cast<sockaddr*>(&own), &size), "finding a route");
  return host_of(reinterpret_cast<sockaddr*>(&own), size);
}

}  // namespace feedline::sys
