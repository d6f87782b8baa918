#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "actors/system/descriptor.hpp"

namespace feedline::sys {

// Memory that one user's processes on a host share by name, though none has passed it to another.
// It starts as zeros, takes pages only as they are written, and goes with its last holder.
//
// It is a memfd, which a newcomer finds among the others' descriptors in /proc. Each makes its own
// first and then takes the oldest that it sees, so those that start together agree with no lock.
class HostMemory {
 public:
  HostMemory(const std::string& name, std::size_t bytes);
  ~HostMemory();

  // Makes such memory without looking for another's or mapping it, which is far cheaper. Unless an
  // older one exists, later HostMemory objects take this one, and it outlasts them.
  static Descriptor claim(const std::string& name, std::size_t bytes);

  std::span<std::byte> bytes() const { return bytes_; }
  int fd() const { return file_.get(); }

  // Supplies a range's pages in one call where the kernel can, which is cheaper than their faults.
  // False if it has refused them.
  bool prepare(std::size_t offset, std::size_t bytes) const;

 private:
  Descriptor file_;
  std::span<std::byte> bytes_;
};

}  // namespace feedline::sys
