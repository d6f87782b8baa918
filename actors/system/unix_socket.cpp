#include "actors/system/unix_socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <system_error>

#include "actors/system/host.hpp"

namespace feedline::sys {
namespace {

constexpr socklen_t kNameOffset = offsetof(sockaddr_un, sun_path);

struct Address {
  Address() = default;
  explicit Address(std::string_view name) {
    size = kNameOffset + name.copy(raw.sun_path, sizeof raw.sun_path);
    raw.sun_path[0] = '\0';
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&raw); }

  sockaddr_un raw{AF_UNIX, {}};
  socklen_t size = sizeof raw;
};

Descriptor new_socket() {
  return Descriptor(checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                            "creating a socket"));
}

bool peer_is_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  checked(::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "identifying a peer");
  return peer.uid == ::geteuid();
}

}  // namespace

Descriptor listen_unix() {
  Descriptor socket = new_socket();
  Address address("@feedline-" + std::to_string(random_id()));
  checked(::bind(socket.get(), address.get(), address.size), "naming a socket");
  checked(::listen(socket.get(), SOMAXCONN), "listening on a socket");
  return socket;
}

Descriptor accept_own_user(int listener) {
  Descriptor socket(::accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket && errno != EAGAIN && errno != ECONNABORTED) throw_errno("accepting a connection");
  return socket && peer_is_own_user(socket) ? std::move(socket) : Descriptor();
}

Descriptor connect_own_user(std::string_view name) {
  Descriptor socket = new_socket();
  Address address(name);
  const std::string action = "connecting to " + std::string(name);
  checked(::connect(socket.get(), address.get(), address.size), action);
  if (!peer_is_own_user(socket)) throw std::system_error(EACCES, std::generic_category(), action);
  return socket;
}

std::string socket_name(int listener) {
  Address address;
  checked(::getsockname(listener, address.get(), &address.size), "reading a socket's name");
  address.raw.sun_path[0] = '@';
  return {address.raw.sun_path, address.size - kNameOffset};
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "creating sockets");
  std::pair<Descriptor, Descriptor> pair(ends[0], ends[1]);
  checked(::fcntl(ends[0], F_SETFL, O_NONBLOCK), "making a socket non-blocking");
  return pair;
}

}  // namespace feedline::sys
