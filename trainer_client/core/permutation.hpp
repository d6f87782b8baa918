#pragma once

#include <cstdint>

namespace feedline::client {

// A keyed shuffle of [0, size) that is computed from the position and needs no memory: a Feistel
// network over the next power of four, applied again until the result is in range.
class Permutation {
 public:
  Permutation(std::uint64_t size, std::uint64_t key);

  std::uint64_t operator()(std::uint64_t position) const;

 private:
  std::uint64_t size_;
  std::uint64_t key_;
  unsigned half_bits_;
};

}  // namespace feedline::client
