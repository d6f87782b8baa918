#include "actors/system/fork_copy.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <utility>

namespace feedline::sys {
namespace {

// Null if there is no memory, and then the piece stays shared.
void* private_copy(std::span<const std::byte> memory) {
  void* const copy = ::mmap(nullptr, memory.size(), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  return copy != MAP_FAILED ? std::memcpy(copy, memory.data(), memory.size()) : nullptr;
}

bool move_over(void* copy, std::span<std::byte> memory) {
  const bool has_moved = ::mremap(copy, memory.size(), memory.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                                  memory.data()) != MAP_FAILED;
  if (!has_moved) ::munmap(copy, memory.size());
  return has_moved;
}

}  // namespace

struct ForkCopy::Pieces {
  std::mutex mutex;  // Held across a fork. It guards every ForkCopy's fields too.
  std::list<ForkCopy*> newest_first;
};

// Never destroyed, because other threads may use it during exit.
ForkCopy::Pieces& ForkCopy::pieces() {
  static Pieces* const all = [] {
    ::pthread_atfork(
        before_fork, [] { after_fork(false); }, [] { after_fork(true); });
    return new Pieces;
  }();
  return *all;
}

ForkCopy::ForkCopy(std::span<std::byte> memory) : memory_(memory) {
  if (memory_.empty()) return;
  const std::scoped_lock lock(pieces().mutex);
  place_ = pieces().newest_first.insert(pieces().newest_first.begin(), this);
}

bool ForkCopy::end() {
  if (memory_.empty()) return has_forked_;
  const std::scoped_lock lock(pieces().mutex);
  pieces().newest_first.erase(place_);
  memory_ = {};
  return has_forked_;
}

void ForkCopy::before_fork() {
  pieces().mutex.lock();
  std::size_t copied_bytes = 0;
  for (ForkCopy* const piece : pieces().newest_first) {
    piece->has_forked_ = true;
    void* const copy = piece->is_private_ ? nullptr : private_copy(piece->memory_);
    if (copy == nullptr) continue;
    if (copied_bytes < kMostCopiedBytes) {
      piece->copy_ = copy;
      copied_bytes += piece->memory_.size();
    } else {
      piece->is_private_ = move_over(copy, piece->memory_);
    }
  }
}

void ForkCopy::after_fork(bool is_child) {
  for (ForkCopy* const piece : pieces().newest_first) {
    void* const copy = std::exchange(piece->copy_, nullptr);
    if (copy == nullptr) continue;
    if (is_child) {
      piece->is_private_ = move_over(copy, piece->memory_);
    } else {
      ::munmap(copy, piece->memory_.size());
    }
  }
  pieces().mutex.unlock();
}

}  // namespace feedline::sys
