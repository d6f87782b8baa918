#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "actors/system/segment.hpp"
#include "trainer_client/staging/device_api.hpp"

namespace feedline::client {

// The slots that one loader has registered with CUDA. Registering is slow, so a slot stays
// registered for as long as it is in use, and stays mapped until it has been unregistered.
class PinnedSlots {
 public:
  explicit PinnedSlots(std::shared_ptr<DeviceApi> api) : api_(std::move(api)) {}
  PinnedSlots(const PinnedSlots&) = delete;
  PinnedSlots& operator=(const PinnedSlots&) = delete;
  ~PinnedSlots();

  enum class Answer : std::uint8_t { kPinned, kFirstRefusal, kRefused };

  // After one refusal the driver is not asked again.
  Answer pin(const std::shared_ptr<sys::Segment>& slot);

  // Lets go of the slots that no one else holds.
  void sweep();

 private:
  std::shared_ptr<DeviceApi> api_;
  std::mutex mutex_;
  std::set<std::shared_ptr<sys::Segment>> slots_;
  bool refused_ = false;
};

}  // namespace feedline::client
