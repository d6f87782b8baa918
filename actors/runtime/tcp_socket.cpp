#include "actors/runtime/tcp_socket.hpp"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>

namespace feedline::runtime {
namespace {

// The kernel answers for its own addresses at once, unless a firewall drops the packet.
constexpr int kOwnAnswerLimitMs = 100;

// Null if the host is a name.
std::shared_ptr<addrinfo> parse(const sys::TcpAddress& address) {
  addrinfo wanted{};
  wanted.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (::getaddrinfo(address.bare_host().c_str(), port.c_str(), &wanted, &found) != 0) return {};
  return {found, ::freeaddrinfo};
}

// `ask` is getsockname or getpeername.
std::optional<sys::TcpAddress> end_of(int fd, decltype(&::getsockname) ask) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (ask(fd, address, &size) != 0 ||
      (storage.ss_family != AF_INET && storage.ss_family != AF_INET6) ||
      ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return std::nullopt;
  }
  return sys::TcpAddress{host.data(), std::stoi(port.data())};
}

}  // namespace

bool is_numeric(const sys::TcpAddress& address) {
  return address.is_ipv6() || address.host.find_first_not_of("0123456789.") == std::string::npos;
}

bool is_loopback(const sys::TcpAddress& numeric) {
  return numeric.host.starts_with("127.") || numeric.host == "[::1]";
}

sys::Descriptor start_connecting(const sys::TcpAddress& numeric) {
  const std::shared_ptr<addrinfo> address = parse(numeric);
  if (!address) throw std::runtime_error(numeric.host + " is not an IP address");
  sys::Descriptor socket(
      sys::checked(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                   "opening a socket"));
  if (::connect(socket.get(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS) {
    sys::throw_errno("connecting");
  }
  return socket;
}

bool is_listened_on(const sys::TcpAddress& numeric) {
  try {
    const sys::Descriptor socket = start_connecting(numeric);
    pollfd outcome{socket.get(), POLLOUT, 0};
    TEMP_FAILURE_RETRY(::poll(&outcome, 1, kOwnAnswerLimitMs));
    return outcome.revents == POLLOUT;
  } catch (const std::runtime_error&) {
    return false;
  }
}

std::optional<TcpEnds> TcpEnds::of(int fd) {
  const auto own = end_of(fd, ::getsockname);
  const auto peer = end_of(fd, ::getpeername);
  if (!own || !peer) return std::nullopt;
  return TcpEnds{own->port, peer->host, peer->port};
}

}  // namespace feedline::runtime
