#pragma once

#include <memory>

#include "actors/protocol/tensor.hpp"
#include "trainer_client/staging/device_api.hpp"

namespace feedline::client {

// Owns a C++ trainer's memory on the device.
class DeviceAllocator {
 public:
  virtual ~DeviceAllocator() = default;

  // Memory that its last user may still be using, but only in work that `stream` is behind.
  virtual std::shared_ptr<void> allocate(const protocol::TensorInfo& tensor,
                                         StreamHandle stream) = 0;

  // The trainer will use `memory` on `stream`, and may drop it while that work is still queued.
  virtual void hand_over(const std::shared_ptr<void>& memory, StreamHandle stream) = 0;
};

// Reuses a few blocks, since CUDA's own allocation stalls the device.
std::shared_ptr<DeviceAllocator> make_block_allocator(std::shared_ptr<DeviceApi> api);

}  // namespace feedline::client
