#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace feedline::pipeline {

struct PackedRows {
  std::vector<std::uint32_t> examples;  // Row after row. Empty examples are in none.
  std::vector<std::uint32_t> sizes;     // How many each row has.
};

// Assigns a group of examples to rows, which come in no order of length. Saved state depends on
// every choice made here, so there is only integer arithmetic, and tests pin it.
//
// It is best fit, longest example first. That leaves gaps where lengths are alike, as the short
// examples run out. Rows are then filled one at a time by a search, if that takes fewer.
//
// Throws std::invalid_argument if a length is negative or above `row_length`.
PackedRows pack_rows(std::span<const std::int32_t> lengths, std::int32_t row_length);

}  // namespace feedline::pipeline
