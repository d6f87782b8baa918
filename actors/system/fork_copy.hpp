#pragma once

#include <cstddef>
#include <list>
#include <span>

namespace feedline::sys {

// While it lasts, a fork() treats a piece of a shared mapping as it does ordinary memory: neither
// process sees what the other writes afterwards. Any thread may make or end one.
//
// The child is given a copy of the newest pieces, which leaves the parent's other threads and its
// devices undisturbed. Those behind the first kMostCopiedBytes are being kept, and to copy them at
// each fork would cost too much, so they become the parent's private memory, once.
class ForkCopy {
 public:
  static constexpr std::size_t kMostCopiedBytes = 128U << 20U;

  // `memory` begins at a page, and its last page is not used for anything else. It may be empty.
  explicit ForkCopy(std::span<std::byte> memory);
  ForkCopy(const ForkCopy&) = delete;
  ForkCopy& operator=(const ForkCopy&) = delete;
  ~ForkCopy() { end(); }

  // True if the process has forked meanwhile. The mapping may then no longer be shared.
  bool end();

 private:
  struct Pieces;

  static Pieces& pieces();
  static void before_fork();
  static void after_fork(bool is_child);

  std::span<std::byte> memory_;
  std::list<ForkCopy*>::iterator place_;
  void* copy_ = nullptr;  // During a fork.
  bool has_forked_ = false;
  bool is_private_ = false;
};

}  // namespace feedline::sys
