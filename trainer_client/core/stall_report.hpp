#pragma once

#include <string>

#include "actors/protocol/messages.hpp"

namespace feedline::client {

// What keeps a task's result from coming.
struct StallReport {
  protocol::Activity seen;
  std::string worker = {};       // Its title, in a shared pool.
  std::string pool_outage = {};  // If set, the task can reach no worker, and nothing was seen.
};

}  // namespace feedline::client
