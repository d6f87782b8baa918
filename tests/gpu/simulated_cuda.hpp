#pragma once

#include <cstddef>
#include <functional>

#include "feedline/error.hpp"
#include "trainer_client/staging/device_api.hpp"

// A stand-in for the CUDA runtime, loaded in place of the real module. It is not a GPU: "device"
// memory is host memory. But each stream is a thread that starts its work late, so code that reuses
// memory early, or leaves out an event, reads wrong bytes. A call that CUDA forbids aborts.
namespace feedline::simulated_cuda {

struct Census {
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t device_blocks = 0;
  std::size_t pinned_ranges = 0;

  bool operator==(const Census&) const = default;
};

FEEDLINE_API Census census();
FEEDLINE_API void enqueue(client::StreamHandle stream, std::function<void()> work);
FEEDLINE_API void refuse_pinning(bool refuse);
FEEDLINE_API void fail_next_allocation();

}  // namespace feedline::simulated_cuda
