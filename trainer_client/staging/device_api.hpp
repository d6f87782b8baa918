#pragma once

#include <cstddef>
#include <memory>

#include "trainer_client/staging/normalize_kernel.hpp"

namespace feedline::client {

using StreamHandle = void*;  // A cudaStream_t; null is the legacy default stream.
using EventHandle = void*;   // A cudaEvent_t.

// The calls of the CUDA runtime that staging needs, on one device, with CUDA's own semantics. Any
// thread may make them, and they leave its current device as it was. Failures throw
// feedline::Error, except in the calls that destructors make.
class DeviceApi {
 public:
  virtual ~DeviceApi() = default;

  virtual int ordinal() const = 0;

  virtual StreamHandle create_stream() = 0;  // Not ordered with the default stream.
  virtual void destroy_stream(StreamHandle stream) noexcept = 0;
  virtual void synchronize(StreamHandle stream) noexcept = 0;

  virtual EventHandle create_event() = 0;
  virtual void destroy_event(EventHandle event) noexcept = 0;
  virtual void record(EventHandle event, StreamHandle stream) = 0;
  virtual void make_wait(StreamHandle stream, EventHandle event) = 0;  // For its latest record.
  virtual bool has_happened(EventHandle event) = 0;
  virtual void wait_for(EventHandle event) = 0;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* memory) noexcept = 0;  // Waits for all the device's work.
  virtual void* allocate_pinned(std::size_t bytes) = 0;
  virtual void free_pinned(void* memory) noexcept = 0;
  virtual bool pin(void* memory, std::size_t bytes) = 0;  // False if the driver refuses.
  virtual void unpin(void* memory) noexcept = 0;

  // These only queue the work. The host's memory is pinned.
  virtual void copy_to_host(void* to, const void* from, std::size_t bytes, StreamHandle stream) = 0;
  virtual void copy_to_device(void* to, const void* from, std::size_t bytes,
                              StreamHandle stream) = 0;
  virtual void normalize(const NormalizeLaunch& launch, StreamHandle stream) = 0;
};

inline constexpr int kCurrentDevice = -1;

// What a device module exports under this name. It throws feedline::Error if there is no such
// device.
inline constexpr const char* kOpenDeviceSymbol = "feedline_open_device";
using OpenDevice = DeviceApi* (*)(int ordinal);

// Loads the CUDA module, which nothing else does. Throws feedline::Error.
std::shared_ptr<DeviceApi> open_cuda_device(int ordinal);

// An event that is destroyed with its last owner.
inline std::shared_ptr<void> make_event(const std::shared_ptr<DeviceApi>& api) {
  return {api->create_event(), [api](EventHandle event) { api->destroy_event(event); }};
}

}  // namespace feedline::client
