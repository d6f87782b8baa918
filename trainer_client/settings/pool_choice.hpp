#pragma once

#include <optional>
#include <string>

#include "actors/runtime/pool_key.hpp"

namespace feedline::client {

// A pool that `feedline broker` runs.
struct SharedPool {
  std::string broker;
  runtime::PoolKey key;
};

using PoolChoice = std::optional<SharedPool>;  // Empty for the process's private pool.

}  // namespace feedline::client
