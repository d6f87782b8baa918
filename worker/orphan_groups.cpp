#include "worker/orphan_groups.hpp"

#include <csignal>
#include <utility>

#include "actors/system/host.hpp"

namespace feedline::worker {

void OrphanGroups::add(pid_t group) {
  if (::kill(-group, 0) == 0) since_[group] = sys::now();
}

void OrphanGroups::check() {
  std::erase_if(since_, [&](const auto& entry) {
    const bool is_overdue = limit_ && sys::now() - entry.second > *limit_;
    return ::kill(-entry.first, is_overdue ? SIGKILL : 0) != 0 || is_overdue;
  });
}

void OrphanGroups::kill_all() {
  for (const auto& [group, since] : std::exchange(since_, {})) ::kill(-group, SIGKILL);
}

}  // namespace feedline::worker
