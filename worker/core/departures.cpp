#include "worker/core/departures.hpp"

#include <algorithm>
#include <vector>

namespace feedline::worker {

using namespace protocol;

void Departures::dismiss(LinkId executor, LinkId client, ExecutorStatus status, Effects& out) {
  status.is_alive = false;
  leaving_[executor] = {client, status};
  out.emplace_back(Send{executor, Dismiss{}});
}

void Departures::hear(LinkId executor, Message& message, Effects& out) const {
  if (auto* const output = std::get_if<Output>(&message)) {
    const Leaver& leaver = leaving_.at(executor);
    out.emplace_back(Send{leaver.client, Output{leaver.status.job, std::move(output->record)}});
  }
}

void Departures::bury(LinkId executor, Effects& out) {
  const Leaver gone = leaving_.extract(executor).mapped();
  if (gone.status.pid != 0) out.emplace_back(Send{gone.client, gone.status});
  answer_if_gone({gone.client, gone.status.job}, out);
}

void Departures::tick(Effects& out) {
  std::vector<LinkId> overdue;
  for (auto& [link, leaver] : leaving_) {
    if (++leaver.ticks > kGraceTicks) overdue.push_back(link);
  }
  for (const LinkId link : overdue) {
    out.emplace_back(Close{link});
    bury(link, out);
  }
}

void Departures::answer(LinkId client, const SeeOff& request, Effects& out) {
  asked_[{client, request.job}] = request.serial;
  answer_if_gone({client, request.job}, out);
}

void Departures::answer_if_gone(Owner owner, Effects& out) {
  const auto is_owned = [&](const auto& entry) {
    return Owner(entry.second.client, entry.second.status.job) == owner;
  };
  if (!asked_.contains(owner) || std::ranges::any_of(leaving_, is_owned)) return;
  out.emplace_back(Send{owner.first, Departed{owner.second, asked_.extract(owner).mapped()}});
}

}  // namespace feedline::worker
