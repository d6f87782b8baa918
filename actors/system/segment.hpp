#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "actors/protocol/messages.hpp"
#include "actors/system/descriptor.hpp"

namespace feedline::sys {

// A descriptor as an attachment. Outside the simulator, every attachment is one.
class File : public protocol::Memory {
 public:
  explicit File(Descriptor file) : file_(std::move(file)) {}

  int fd() const { return file_.get(); }

  // Gives up the descriptor, so that a kept batch costs none. It cannot be sent afterwards.
  Descriptor release() { return std::move(file_); }

 private:
  Descriptor file_;
};

// Shared memory of a fixed size, in a memfd. It has no name and is not in /dev/shm, and the kernel
// frees it when the last process lets go, however that process ends.
class Segment : public File, public std::enable_shared_from_this<Segment> {
 public:
  // New zeroed memory, mapped.
  static std::shared_ptr<Segment> create(std::size_t bytes);

  // The same, but this process's alone. It has no descriptor, and a fork gets a copy.
  static std::shared_ptr<Segment> create_private(std::size_t bytes);

  // An empty file to write into and then pass to seal().
  static Descriptor draft();

  static void append(const Descriptor& draft, std::span<const std::byte> content);

  // What `draft` holds, which no process can change from now on; not mapped.
  static std::shared_ptr<Segment> seal(Descriptor draft);
  static std::shared_ptr<Segment> sealed_copy(std::span<const std::byte> content);

  // Throws ProtocolError unless the file is sealed against shrinking, which would turn a read of
  // the mapping into SIGBUS.
  explicit Segment(Descriptor file);
  Segment() : File({}) {}
  ~Segment() override;

  std::size_t size() const { return size_; }
  void map(int extra_flags = 0);
  void map_and_close();
  std::span<std::byte> bytes() const { return {data_, data_ != nullptr ? size_ : 0}; }

 private:
  std::size_t size_ = 0;
  bool writable_ = true;
  std::byte* data_ = nullptr;
};

inline File& as_file(const protocol::Attachment& attachment) {
  return static_cast<File&>(*attachment);
}

// Every attachment but those of a Fork is a segment.
inline std::shared_ptr<Segment> as_segment(const protocol::Attachment& attachment) {
  return std::static_pointer_cast<Segment>(attachment);
}

}  // namespace feedline::sys
