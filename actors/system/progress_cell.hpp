#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "actors/system/segment.hpp"

namespace feedline::sys {

// One word of shared memory in which an executor notes the sample that it is working on, so that
// its worker can name the sample after a crash.
class ProgressCell {
 public:
  ProgressCell() : segment_(Segment::create(sizeof(std::uint64_t))) {}
  explicit ProgressCell(Descriptor file) : segment_(std::make_shared<Segment>(std::move(file))) {
    segment_->map_and_close();
  }

  int fd() const { return segment_->fd(); }

  void set(std::optional<std::uint64_t> index) { word().store(index ? *index + 1 : 0); }

  std::optional<std::uint64_t> get() const {
    const std::uint64_t value = word().load();
    return value != 0 ? std::optional(value - 1) : std::nullopt;
  }

 private:
  std::atomic_ref<std::uint64_t> word() const {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(segment_->bytes().data()));
  }

  std::shared_ptr<Segment> segment_;
};

}  // namespace feedline::sys
