#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "actors/protocol/messages.hpp"
#include "actors/system/descriptor.hpp"

namespace feedline::sys {

// Shared memory of a fixed size, in a memfd. It has no name and is not in /dev/shm, and the kernel
// frees it when the last process lets go, however that process ends.
class Segment : public protocol::Memory {
 public:
  // New zeroed memory, mapped.
  static std::shared_ptr<Segment> create(std::size_t bytes);

  // A copy of `content` that no process can change, not mapped.
  static std::shared_ptr<Segment> sealed_copy(std::span<const std::byte> content);

  // Throws ProtocolError unless the file is sealed against shrinking, which would turn a read of
  // the mapping into SIGBUS.
  explicit Segment(Descriptor file);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment() override;

  // Maps the memory and closes the file, so that a kept batch costs no descriptor. The segment
  // cannot be sent afterwards.
  void map_and_close();

  // Call once the creator has sent the segment.
  void close() { file_ = {}; }

  int fd() const { return file_.get(); }
  std::span<std::byte> bytes() const { return {data_, data_ != nullptr ? size_ : 0}; }

 private:
  void map(int extra_flags);

  Descriptor file_;
  std::size_t size_ = 0;
  bool writable_ = true;
  std::byte* data_ = nullptr;
};

// Outside the simulator, every attachment is a segment.
inline std::shared_ptr<Segment> as_segment(const protocol::Attachment& attachment) {
  return std::static_pointer_cast<Segment>(attachment);
}

}  // namespace feedline::sys
