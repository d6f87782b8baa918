#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "actors/runtime/tcp_socket.hpp"

namespace feedline::runtime {

// Bounds the number of a port's connections that have not shown a key. Past the limit, the host
// that has the most loses its oldest, so a flood from one host cuts off no other's.
//
// It owns no descriptor: it shuts a connection down, and the owner closes it on seeing the end. The
// owner may be another thread, so a descriptor may have been closed, or reused, when it is named.
class UnverifiedPeers {
 public:
  UnverifiedPeers(int port, std::size_t limit) : port_(port), limit_(limit) {}

  void add(int fd);
  void forget(int fd);

 private:
  struct Peer {
    TcpEnds ends;
    std::uint64_t turn = 0;
  };

  void cut_one_off();

  int port_;
  std::size_t limit_;
  std::uint64_t last_turn_ = 0;
  std::map<int, Peer> by_fd_;
  std::map<std::string, std::map<std::uint64_t, int>> by_host_;  // Then by turn. None is empty.
};

}  // namespace feedline::runtime
