#include "trainer_client/core/permutation.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "actors/protocol/random.hpp"

namespace feedline::client {
namespace {

// With narrower halves, or fewer rounds, some orders of a small dataset come up more than others.
constexpr unsigned kMinHalfBits = 4;
constexpr std::uint64_t kRounds = 8;

}  // namespace

Permutation::Permutation(std::uint64_t size, std::uint64_t key)
    : size_(size),
      key_(key),
      half_bits_(std::max(static_cast<unsigned>(std::bit_width(size - 1) + 1) / 2, kMinHalfBits)) {}

std::uint64_t Permutation::operator()(std::uint64_t position) const {
  const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
  do {
    std::uint64_t left = position >> half_bits_;
    std::uint64_t right = position & mask;
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right,
                           left ^ (protocol::derive_seed(key_, right * kRounds + round) & mask));
    }
    position = left << half_bits_ | right;
  } while (position >= size_);
  return position;
}

}  // namespace feedline::client
