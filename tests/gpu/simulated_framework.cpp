#include <chrono>
#include <memory>
#include <string>
#include <thread>

#include "tests/gpu/simulated_cuda.hpp"

// The simulated runtime for ctypes, with which the Python tests play torch's part.
namespace feedline::simulated_cuda {
namespace {

using client::StreamHandle;

client::DeviceApi& device() {
  static client::DeviceApi* const instance = feedline_open_device(0);
  return *instance;
}

StreamHandle current = nullptr;

}  // namespace

extern "C" {

FEEDLINE_API StreamHandle feedline_simulated_create_stream() { return device().create_stream(); }

FEEDLINE_API void feedline_simulated_destroy_stream(StreamHandle stream) {
  device().destroy_stream(stream);
}

FEEDLINE_API void feedline_simulated_set_stream(StreamHandle stream) { current = stream; }

FEEDLINE_API void feedline_simulated_wait_stream(StreamHandle waiter, StreamHandle other) {
  const client::EventHandle event = device().create_event();
  device().record(event, other);
  device().make_wait(waiter, event);
  device().destroy_event(event);
}

FEEDLINE_API void feedline_simulated_synchronize_stream(StreamHandle stream) {
  device().synchronize(stream);
}

FEEDLINE_API void feedline_simulated_synchronize() { synchronize_device(); }

// A kernel on the current stream. It copies, once the stream has been busy for a while.
FEEDLINE_API void feedline_simulated_kernel(void* to, const void* from, std::size_t bytes,
                                            int milliseconds) {
  enqueue(current, [=] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); });
  copy_in_kernel(to, from, bytes, current);
}

FEEDLINE_API void feedline_simulated_reuse(void* memory, std::size_t bytes, StreamHandle stream) {
  reuse(memory, bytes, stream);
}

FEEDLINE_API void feedline_simulated_refuse_pinning(bool refuse) { refuse_pinning(refuse); }

FEEDLINE_API std::size_t feedline_simulated_pinned_ranges() { return census().pinned_ranges; }

// The text lasts until the next call.
FEEDLINE_API const char* feedline_simulated_take_races() {
  static std::string races;
  races = take_races();
  return races.c_str();
}

}  // extern "C"

}  // namespace feedline::simulated_cuda
