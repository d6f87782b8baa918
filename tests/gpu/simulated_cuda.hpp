#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "feedline/error.hpp"
#include "trainer_client/staging/device_api.hpp"

// A stand-in for the CUDA runtime, loaded in place of the real module. It is not a GPU: "device"
// memory is host memory. But each stream is a thread that starts its work late, so code that reuses
// memory early, or leaves out an event, reads wrong bytes. Uses of memory that nothing orders are
// noted as races even when they run in the right order. A call that CUDA forbids aborts.
namespace feedline::simulated_cuda {

struct Census {
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t device_blocks = 0;
  std::size_t pinned_ranges = 0;

  bool operator==(const Census&) const = default;
};

extern "C" FEEDLINE_API client::DeviceApi* feedline_open_device(int ordinal);

FEEDLINE_API Census census();
FEEDLINE_API std::string take_races();  // Those since the last call, one a line.
FEEDLINE_API void synchronize_device();

// A trainer's own work. Races are not looked for in the first, whose memory is unknown.
FEEDLINE_API void enqueue(client::StreamHandle stream, std::function<void()> work);
FEEDLINE_API void copy_in_kernel(void* to, const void* from, std::size_t bytes,
                                 client::StreamHandle stream);
FEEDLINE_API void reuse(void* memory, std::size_t bytes, client::StreamHandle stream);

FEEDLINE_API void refuse_pinning(bool refuse);
FEEDLINE_API void fail_next_allocation();

}  // namespace feedline::simulated_cuda
