#include "trainer_client/core/index_sequence.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace feedline::client {
namespace {

using protocol::derive_seed;

// The independent uses of an epoch's seed.
constexpr std::uint64_t kShuffleBranch = 0;
constexpr std::uint64_t kSampleBranch = 1;

std::uint64_t samples_from(const IndexSequence& order, std::uint64_t offset) {
  const std::uint64_t left = order.size - std::min(offset, order.size);
  const std::uint64_t spare = left % order.world_size;
  const bool in_last_round =
      (order.remainder == IndexSequence::Remainder::kPad && spare > 0) ||
      (order.remainder == IndexSequence::Remainder::kExact && order.rank < spare);
  return left / order.world_size + (in_last_round ? 1 : 0);
}

}  // namespace

std::uint64_t permute(std::uint64_t position, std::uint64_t size, std::uint64_t key) {
  // With narrower halves, or fewer rounds, some orders of a small dataset come up more than others.
  constexpr unsigned kMinHalfBits = 4;
  constexpr std::uint64_t kRounds = 8;
  const unsigned half_bits =
      std::max(static_cast<unsigned>(std::bit_width(size - 1) + 1) / 2, kMinHalfBits);
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t left = position >> half_bits;
    std::uint64_t right = position & mask;
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (derive_seed(key, right * kRounds + round) & mask));
    }
    position = left << half_bits | right;
  } while (position >= size);
  return position;
}

std::uint64_t IndexSequence::batches_from(std::uint64_t offset) const {
  return (samples_from(*this, offset) + (drop_last ? 0 : batch_size - 1)) / batch_size;
}

protocol::Task IndexSequence::task_at(Position position) const {
  const std::uint64_t epoch_seed = derive_seed(seed, position.epoch);
  const std::uint64_t shuffle_key = derive_seed(epoch_seed, kShuffleBranch);
  protocol::Task task{
      {}, {}, derive_seed(epoch_seed, kSampleBranch), position.offset + rank, world_size};
  task.indices.resize(std::min(batch_size, samples_from(*this, position.offset)));
  for (std::size_t n = 0; n < task.indices.size(); ++n) {
    // Padding wraps round to the epoch's first samples.
    const std::uint64_t place = (task.first_position + n * world_size) % size;
    task.indices[n] = shuffle ? permute(place, size, shuffle_key) : place;
  }
  return task;
}

Position IndexSequence::after(Position position) const {
  const std::uint64_t offset = position.offset + batch_size * world_size;
  return batches_from(offset) > 0 ? Position{position.epoch, offset}
                                  : Position{position.epoch + 1, 0};
}

}  // namespace feedline::client
