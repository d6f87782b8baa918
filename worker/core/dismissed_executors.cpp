#include "worker/core/dismissed_executors.hpp"

#include <algorithm>
#include <vector>

namespace feedline::worker {

using namespace protocol;

void DismissedExecutors::dismiss(LinkId executor, LinkId client, ExecutorStatus status,
                                 Effects& out) {
  leaving_[executor] = {client, status};
  out.emplace_back(Send{executor, Dismiss{}});
}

void DismissedExecutors::hear(LinkId executor, Message& message, Effects& out) const {
  if (auto* const output = std::get_if<Output>(&message)) {
    const Dismissed& exiting = leaving_.at(executor);
    out.emplace_back(Send{exiting.client, Output{exiting.status.job, std::move(output->record)}});
  }
}

void DismissedExecutors::handle_exit(LinkId executor, Effects& out) {
  const Dismissed gone = leaving_.extract(executor).mapped();
  if (gone.status.pid != 0) out.emplace_back(Send{gone.client, gone.status});
  answer_if_gone({gone.client, gone.status.job}, out);
}

void DismissedExecutors::tick(Effects& out) {
  std::vector<LinkId> overdue;
  for (auto& [link, exiting] : leaving_) {
    if (++exiting.ticks > kGraceTicks) overdue.push_back(link);
  }
  for (const LinkId link : overdue) {
    out.emplace_back(Close{link});
    handle_exit(link, out);
  }
}

void DismissedExecutors::answer(LinkId client, const WatchExits& request, Effects& out) {
  asked_[{client, request.job}] = request.serial;
  answer_if_gone({client, request.job}, out);
}

void DismissedExecutors::answer_if_gone(Owner owner, Effects& out) {
  const auto is_owned = [&](const auto& entry) {
    return Owner(entry.second.client, entry.second.status.job) == owner;
  };
  if (!asked_.contains(owner) || std::ranges::any_of(leaving_, is_owned)) return;
  out.emplace_back(Send{owner.first, Exited{owner.second, asked_.extract(owner).mapped()}});
}

}  // namespace feedline::worker
