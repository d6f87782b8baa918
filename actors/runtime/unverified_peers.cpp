#include "actors/runtime/unverified_peers.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

namespace feedline::runtime {

void UnverifiedPeers::add(int fd) {
  forget(fd);
  const std::optional<TcpEnds> ends = TcpEnds::of(fd);
  if (!ends || ends->own_port != port_) return;
  by_fd_[fd] = {*ends, ++last_turn_};
  by_host_[ends->peer_host][last_turn_] = fd;
  if (by_fd_.size() > limit_) cut_one_off();
}

void UnverifiedPeers::forget(int fd) {
  const auto peer = by_fd_.extract(fd);
  if (!peer) return;
  const auto host = by_host_.find(peer.mapped().ends.peer_host);
  host->second.erase(peer.mapped().turn);
  if (host->second.empty()) by_host_.erase(host);
}

void UnverifiedPeers::cut_one_off() {
  const auto busiest = std::ranges::min_element(by_host_, {}, [](const auto& host) {
    return std::pair(-std::ssize(host.second), host.second.begin()->first);
  });
  const int fd = busiest->second.begin()->second;
  if (TcpEnds::of(fd) == by_fd_.at(fd).ends) ::shutdown(fd, SHUT_RDWR);
  forget(fd);
}

}  // namespace feedline::runtime
