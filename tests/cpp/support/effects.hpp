#pragma once

#include <vector>

#include "actors/protocol/events.hpp"

namespace feedline::testing {

// The messages of type M among `effects` that go to `link`.
template <class M>
std::vector<M> sent(const protocol::Effects& effects, protocol::LinkId link) {
  std::vector<M> messages;
  for (const protocol::Effect& effect : effects) {
    const auto* const send = std::get_if<protocol::Send>(&effect);
    if (send != nullptr && send->link == link && std::holds_alternative<M>(send->message)) {
      messages.push_back(std::get<M>(send->message));
    }
  }
  return messages;
}

// The links that `effects` dial, or close.
template <class DialOrClose>
std::vector<protocol::LinkId> links(const protocol::Effects& effects) {
  std::vector<protocol::LinkId> ids;
  for (const protocol::Effect& effect : effects) {
    if (const auto* const match = std::get_if<DialOrClose>(&effect)) ids.push_back(match->link);
  }
  return ids;
}

}  // namespace feedline::testing
