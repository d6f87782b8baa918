#include "trainer_client/core/index_sequence.hpp"

#include <algorithm>

#include "trainer_client/core/permutation.hpp"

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

std::uint64_t IndexSequence::batches_from(std::uint64_t offset) const {
  return (samples_from(*this, offset) + (drop_last ? 0 : batch_size - 1)) / batch_size;
}

protocol::Task IndexSequence::task_at(Position position) const {
  const std::uint64_t epoch_seed = derive_seed(seed, position.epoch);
  const Permutation permutation(size, derive_seed(epoch_seed, kShuffleBranch));
  protocol::Task task{
      {}, {}, derive_seed(epoch_seed, kSampleBranch), position.offset + rank, world_size};
  task.indices.resize(std::min(batch_size, samples_from(*this, position.offset)));
  for (std::size_t n = 0; n < task.indices.size(); ++n) {
    // Padding wraps round to the epoch's first samples.
    const std::uint64_t place = (task.first_position + n * world_size) % size;
    task.indices[n] = shuffle ? permutation(place) : place;
  }
  return task;
}

Position IndexSequence::after(Position position) const {
  const std::uint64_t offset = position.offset + batch_size * world_size;
  return batches_from(offset) > 0 ? Position{position.epoch, offset}
                                  : Position{position.epoch + 1, 0};
}

}  // namespace feedline::client
