#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace feedline::pipeline {

// Deals an endless row of turns among parts, in proportion to their weights. Any turn's part is
// computed from its number alone. Saved state depends on this arithmetic, and tests pin it.
//
// The parts are the leaves of a Huffman tree, and each branch splits the turns that reach it
// between its two sides as evenly as whole numbers allow. A side's error shrinks on the way down,
// so no part is ever two turns from its share, however many parts there are.
class Deal {
 public:
  struct Turn {
    std::uint64_t part;
    std::uint64_t earlier;  // How many that part has had before.
  };

  // They are finite, none is negative, and one at least is not 0.
  explicit Deal(std::span<const double> weights);

  Turn at(std::uint64_t turn) const;

  // How many of the first `turns` each part has.
  std::vector<std::uint64_t> counts(std::uint64_t turns) const;

 private:
  // Nodes are numbered from the parts on, and the last is the root.
  struct Branch {
    std::uint64_t lighter;
    std::uint64_t heavier;
    std::uint64_t fraction;  // The lighter side's share, of 2^64.

    std::uint64_t lighter_count(std::uint64_t turns) const;
  };

  std::uint64_t parts_;
  std::vector<Branch> branches_;
};

}  // namespace feedline::pipeline
