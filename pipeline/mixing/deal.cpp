#include "pipeline/mixing/deal.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <queue>
#include <stdexcept>
#include <utility>

namespace feedline::pipeline {

Deal::Deal(std::span<const double> weights) : parts_(weights.size()) {
  const auto is_weight = [](double weight) { return std::isfinite(weight) && weight >= 0; };
  if (weights.empty() || !std::ranges::all_of(weights, is_weight) ||
      std::ranges::max(weights) == 0) {
    throw std::invalid_argument("weights must be finite and not negative, and not all 0");
  }
  // Weights that differ only by rounding, as 1:2:3 does from 0.1:0.2:0.3, are to tie.
  using Node = std::pair<float, std::uint64_t>;
  std::priority_queue<Node, std::vector<Node>, std::greater<>> nodes;
  std::vector<double> shares;
  const auto add = [&](double share) {
    nodes.emplace(static_cast<float>(share), shares.size());
    shares.push_back(share);
  };
  const auto take = [&] {
    const std::uint64_t lightest = nodes.top().second;
    nodes.pop();
    return lightest;
  };
  const double heaviest = std::ranges::max(weights);
  for (const double weight : weights) add(weight / heaviest);
  while (nodes.size() > 1) {
    std::uint64_t lighter = take();
    std::uint64_t heavier = take();
    if (static_cast<float>(shares[heavier]) == 0 && shares[lighter] > shares[heavier]) {
      std::swap(lighter, heavier);
    }
    const double both = shares[lighter] + shares[heavier];
    const double fraction = both > 0 ? std::ldexp(shares[lighter] / both, 64) : 0;
    branches_.push_back({lighter, heavier, static_cast<std::uint64_t>(fraction)});
    add(both);
  }
}

std::uint64_t Deal::Branch::lighter_count(std::uint64_t turns) const {
  __extension__ using Wide = unsigned __int128;
  // A little under a half, so that no common share of turns lies on the edge between two counts.
  constexpr std::uint64_t kRounding = 0x7FFF'6A09'E667'F3BCU;
  return static_cast<std::uint64_t>((Wide{turns} * fraction + kRounding) >> 64U);
}

Deal::Turn Deal::at(std::uint64_t turn) const {
  std::uint64_t node = parts_ + branches_.size() - 1;
  while (node >= parts_) {
    const Branch& branch = branches_[node - parts_];
    const std::uint64_t before = branch.lighter_count(turn);
    const bool is_lighter = branch.lighter_count(turn + 1) > before;
    node = is_lighter ? branch.lighter : branch.heavier;
    turn = is_lighter ? before : turn - before;
  }
  return {node, turn};
}

std::vector<std::uint64_t> Deal::counts(std::uint64_t turns) const {
  std::vector<std::uint64_t> counts(parts_ + branches_.size());
  counts.back() = turns;
  for (std::uint64_t node = counts.size() - 1; node >= parts_; --node) {
    const Branch& branch = branches_[node - parts_];
    counts[branch.lighter] = branch.lighter_count(counts[node]);
    counts[branch.heavier] = counts[node] - counts[branch.lighter];
  }
  counts.resize(parts_);
  return counts;
}

}  // namespace feedline::pipeline
