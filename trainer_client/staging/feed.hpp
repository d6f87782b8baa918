#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "actors/protocol/events.hpp"
#include "actors/system/segment.hpp"
#include "trainer_client/core/holdup.hpp"
#include "trainer_client/staging/device_api.hpp"

namespace feedline::client {

// A task's outcome with its tensors' memory.
struct Parcel {
  protocol::Outcome outcome;
  std::vector<std::shared_ptr<void>> data =
      {};                                   // For each tensor; each keeps its own memory alive.
  std::shared_ptr<sys::Segment> slot = {};  // The mapping, if they lie in a slot.
  std::shared_ptr<void> whole = {};  // All of the slot, if the outcome describes no tensors in it.
  protocol::Time device_wait{};  // The part of take() spent waiting for the trainer's own device.
  std::string worker = {};       // Its title, in a shared pool.
};

// An endless run of batches, in order. One thread uses it at a time.
class Feed {
 public:
  virtual ~Feed() = default;

  // Empty if the next one is not there within `timeout`. `stream` is where device tensors will be
  // used.
  virtual std::optional<Parcel> take(std::chrono::milliseconds timeout, StreamHandle stream) = 0;

  // What holds up the next batch, if that can be learnt.
  virtual std::optional<Holdup> inspect() { return std::nullopt; }
};

}  // namespace feedline::client
