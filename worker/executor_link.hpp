#pragma once

#include <filesystem>

#include "actors/runtime/network.hpp"

namespace feedline::worker {

// Lets the core dial kExecutorEndpoint, which starts `program` with a socket and a progress cell.
void add_executor_transport(runtime::Network& network, const std::filesystem::path& program);

}  // namespace feedline::worker
