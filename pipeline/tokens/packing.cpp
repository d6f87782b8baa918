#include "pipeline/tokens/packing.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <set>
#include <stdexcept>
#include <utility>

namespace feedline::pipeline {
namespace {

constexpr std::int64_t kToleratedShare = 512;  // One part in so many may be padding.
constexpr int kMostTrials = 16;

using Numbers = std::vector<std::uint32_t>;

// The standard library's distributions and shuffle differ from one platform to another.
class Draws {
 public:
  std::uint32_t below(std::uint32_t bound) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::uint32_t>(((state_ >> 32U) * bound) >> 32U);
  }

  void shuffle(Numbers& numbers) {
    for (auto left = static_cast<std::uint32_t>(numbers.size()); left > 1; --left) {
      std::swap(numbers[left - 1], numbers[below(left)]);
    }
  }

 private:
  std::uint64_t state_ = 1;
};

// The row of each example, in the order of their lengths.
struct Assignment {
  Numbers rows;
  std::uint32_t row_count = 0;
};

// Here and below, `sorted` are the lengths, longest first.
Assignment best_fit(std::span<const std::int32_t> sorted, std::int32_t row_length) {
  Assignment result;
  result.rows.reserve(sorted.size());
  std::set<std::pair<std::int32_t, std::uint32_t>> open;  // Each row's room and number.
  for (const std::int32_t length : sorted) {
    const auto tightest = open.lower_bound({length, 0});
    auto [room, row] = tightest == open.end() ? std::pair(row_length, result.row_count++)
                                              : open.extract(tightest).value();
    result.rows.push_back(row);
    room -= length;
    if (room >= sorted.back()) open.emplace(room, row);
  }
  return result;
}

// The examples that have no row yet. Those of one length are a kind, and a Fenwick tree counts the
// kinds from the shortest.
class Pool {
 public:
  explicit Pool(std::span<const std::int32_t> sorted) {
    for (auto place = static_cast<std::uint32_t>(sorted.size()); place-- > 0;) {
      if (lengths_.empty() || lengths_.back() != sorted[place]) {
        lengths_.push_back(sorted[place]);
        lasts_.push_back(place);
      }
    }
    tree_.resize(lengths_.size() + 1);
    for (std::uint32_t kind = 0; kind < lengths_.size(); ++kind) {
      add(kind, kind + 1 < lengths_.size() ? lasts_[kind] - lasts_[kind + 1] : lasts_[kind] + 1);
    }
  }

  std::int32_t length(std::uint32_t kind) const { return lengths_[kind]; }

  std::uint32_t count_fitting(std::int32_t room) const {
    auto node =
        static_cast<std::size_t>(std::ranges::upper_bound(lengths_, room) - lengths_.begin());
    std::uint32_t count = 0;
    for (; node != 0; node &= node - 1) count += tree_[node];
    return count;
  }

  // The kind of the example that has so many before it.
  std::uint32_t kind_at(std::uint32_t shorter) const {
    std::size_t node = 0;
    for (std::size_t step = std::bit_floor(lengths_.size()); step != 0; step /= 2) {
      if (node + step < tree_.size() && tree_[node + step] <= shorter) {
        node += step;
        shorter -= tree_[node];
      }
    }
    return static_cast<std::uint32_t>(node);
  }

  // Gives its place among the sorted lengths.
  std::uint32_t take(std::uint32_t kind) {
    add(kind, std::numeric_limits<std::uint32_t>::max());
    return lasts_[kind]--;
  }

  void put_back(std::uint32_t kind) {
    add(kind, 1);
    ++lasts_[kind];
  }

 private:
  void add(std::uint32_t kind, std::uint32_t count) {
    for (std::size_t node = kind + 1; node < tree_.size(); node += node & (~node + 1)) {
      tree_[node] += count;
    }
  }

  std::vector<std::int32_t> lengths_;
  Numbers lasts_;
  Numbers tree_;
};

// The kinds that fill `room` best, of some trials. A trial draws examples one by one, which uses
// all lengths up at one pace, and sees after each how well the best fit would end the row.
Numbers search(Pool& pool, std::int32_t room, std::int64_t tolerated, Draws& draws) {
  Numbers best;
  Numbers drawn;
  std::int32_t least_gap = room;
  for (int trial = 0; trial < kMostTrials && least_gap > tolerated; ++trial) {
    std::int32_t left = room;
    std::size_t kept = 0;  // How many of `best` are this trial's draws.
    while (const std::uint32_t fitting = pool.count_fitting(left)) {
      const std::uint32_t longest = pool.kind_at(fitting - 1);
      if (left - pool.length(longest) < least_gap) {
        least_gap = left - pool.length(longest);
        best.resize(kept);
        best.insert(best.end(), drawn.begin() + static_cast<std::ptrdiff_t>(kept), drawn.end());
        best.push_back(longest);
        kept = drawn.size();
        if (least_gap <= tolerated) break;
      }
      drawn.push_back(pool.kind_at(draws.below(fitting)));
      pool.take(drawn.back());
      left -= pool.length(drawn.back());
    }
    if (drawn.empty()) break;
    for (const std::uint32_t kind : drawn) pool.put_back(kind);
    drawn.clear();
  }
  return best;
}

Assignment row_by_row(std::span<const std::int32_t> sorted, std::int32_t row_length) {
  Assignment result{.rows = Numbers(sorted.size())};
  Pool pool(sorted);
  Draws draws;
  while (const std::uint32_t left = pool.count_fitting(row_length)) {
    const std::uint32_t longest = pool.kind_at(left - 1);
    result.rows[pool.take(longest)] = result.row_count;
    const std::int32_t room = row_length - pool.length(longest);
    for (const std::uint32_t kind : search(pool, room, row_length / kToleratedShare, draws)) {
      result.rows[pool.take(kind)] = result.row_count;
    }
    ++result.row_count;
  }
  return result;
}

Assignment assign(std::span<const std::int32_t> sorted, std::int32_t row_length) {
  Assignment fitted = best_fit(sorted, row_length);
  const std::int64_t tokens = std::accumulate(sorted.begin(), sorted.end(), std::int64_t{0});
  const std::int64_t fewest = (tokens + row_length - 1) / row_length;
  if (fitted.row_count <= fewest + fewest / kToleratedShare) return fitted;
  Assignment searched = row_by_row(sorted, row_length);
  return searched.row_count < fitted.row_count ? std::move(searched) : std::move(fitted);
}

// Of the examples that are not empty. Among equals it is a random order, so that examples that are
// stored together do not share a row.
Numbers longest_first(std::span<const std::int32_t> lengths, Draws& draws) {
  Numbers order;
  for (std::uint32_t example = 0; example < lengths.size(); ++example) {
    if (lengths[example] != 0) order.push_back(example);
  }
  draws.shuffle(order);
  std::ranges::stable_sort(order, std::greater(), [&](std::uint32_t it) { return lengths[it]; });
  return order;
}

}  // namespace

PackedRows pack_rows(std::span<const std::int32_t> lengths, std::int32_t row_length) {
  const auto fits = [&](std::int32_t length) { return length >= 0 && length <= row_length; };
  if (row_length < 1 || !std::ranges::all_of(lengths, fits)) {
    throw std::invalid_argument("each length must be from 0 to that of a row, which is at least 1");
  }
  if (lengths.size() >= std::numeric_limits<std::uint32_t>::max()) {
    throw std::invalid_argument("a group must have fewer than 2^32 examples");
  }
  Draws draws;
  const Numbers order = longest_first(lengths, draws);
  std::vector<std::int32_t> sorted(order.size());
  std::ranges::transform(order, sorted.begin(), [&](std::uint32_t it) { return lengths[it]; });
  const Assignment assignment = assign(sorted, row_length);

  Numbers places(assignment.row_count);
  std::iota(places.begin(), places.end(), 0U);
  draws.shuffle(places);
  PackedRows packed{.examples = Numbers(order.size()), .sizes = Numbers(places.size())};
  for (const std::uint32_t row : assignment.rows) ++packed.sizes[places[row]];
  Numbers next(places.size());
  std::exclusive_scan(packed.sizes.begin(), packed.sizes.end(), next.begin(), 0U);
  for (std::size_t rank = 0; rank < order.size(); ++rank) {
    packed.examples[next[places[assignment.rows[rank]]]++] = order[rank];
  }
  return packed;
}

}  // namespace feedline::pipeline
