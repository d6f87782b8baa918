#pragma once

#include "actors/runtime/wire_link.hpp"

namespace feedline::client {

// Puts one job's results from a shared pool in buffers that are used again once their last view has
// gone. With `looks_up`, arrays that travel as levels get their values chunk by chunk, while each
// is in the processor's cache.
runtime::ReceiverFactory batch_receivers(bool looks_up);

}  // namespace feedline::client
