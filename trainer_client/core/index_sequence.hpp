#pragma once

#include <cstdint>

#include "actors/protocol/task.hpp"

namespace feedline::client {

// A place in the run: all ranks together have taken the epoch's first `offset` positions.
struct Position {
  std::uint64_t epoch = 0;
  std::uint64_t offset = 0;

  bool operator==(const Position&) const = default;
};

// A keyed shuffle of [0, size) that is computed from the position and needs no memory: a Feistel
// network over the next power of four, applied again until the result is in range.
std::uint64_t permute(std::uint64_t position, std::uint64_t size, std::uint64_t key);

// Which samples this rank takes, and when. Ranks take an epoch's positions in turn, so a Position
// means the same for every rank, world size and batch size.
struct IndexSequence {
  // What becomes of a last round that has fewer samples than there are ranks.
  enum class Remainder : std::uint8_t { kPad, kDrop, kExact };

  // How many more batches the epoch holds for this rank.
  std::uint64_t batches_from(std::uint64_t offset) const;

  // The next batch, with no key; there must be one.
  protocol::Task task_at(Position position) const;

  // The position after that batch: the next epoch's start, if it was the last.
  Position after(Position position) const;

  std::uint64_t size = 0;
  std::uint64_t batch_size = 1;
  bool shuffle = false;
  std::uint64_t seed = 0;
  bool drop_last = false;
  std::uint64_t rank = 0;
  std::uint64_t world_size = 1;
  Remainder remainder = Remainder::kPad;
};

}  // namespace feedline::client
