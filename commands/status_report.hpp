#pragma once

#include <string>

#include "actors/protocol/events.hpp"

namespace feedline::commands {

// Two of a broker's answers, whose difference gives the rates.
struct StatusReport {
  std::string json() const;
  std::string text() const;

  std::string broker;
  protocol::Status earlier;
  protocol::Status latest;
  protocol::Time between{};
};

}  // namespace feedline::commands
