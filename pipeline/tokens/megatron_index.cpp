#include "pipeline/tokens/megatron_index.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace feedline::pipeline::tokens {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::int64_t kHeaderBytes = 34;
constexpr std::int64_t kBlockEntries = 256;
constexpr int kTrustedGuesses = 5;  // After them every other probe bisects.

// One of the index's arrays, with the block of it that was read last.
template <class T>
class Array {
 public:
  Array(const StoredFile& file, BatchReads& reads, std::int64_t start, std::int64_t size)
      : file_(file), reads_(reads), start_(start), size_(size) {}

  bool load(std::int64_t from) {
    first_ = std::clamp<std::int64_t>(from, 0, std::max<std::int64_t>(size_ - kBlockEntries, 0));
    count_ = static_cast<std::size_t>(std::min(kBlockEntries, size_ - first_));
    const auto start = static_cast<std::uint64_t>(start_ + first_ * std::int64_t{sizeof(T)});
    return reads_.read(file_, start, std::as_writable_bytes(std::span(block_).first(count_)));
  }

  std::span<const T> block() const { return std::span(block_).first(count_); }
  std::int64_t first() const { return first_; }
  std::int64_t end() const { return first_ + static_cast<std::int64_t>(count_); }
  T operator[](std::int64_t place) const {
    return block_[static_cast<std::size_t>(place - first_)];
  }

 private:
  const StoredFile& file_;
  BatchReads& reads_;
  std::int64_t start_;
  std::int64_t size_;
  std::int64_t first_ = 0;
  std::size_t count_ = 0;
  std::array<T, kBlockEntries> block_;
};

struct Entry {
  std::int64_t place;
  std::int64_t value;
};

double interpolate(Entry from, Entry to, std::int64_t value) {
  const double slope =
      static_cast<double>(to.place - from.place) / static_cast<double>(to.value - from.value);
  return static_cast<double>(from.place) + static_cast<double>(value - from.value) * slope;
}

// Moves forwards through an array whose values rise from 0 to `most`, which also stands at its end.
class Cursor {
 public:
  Cursor(const StoredFile& file, BatchReads& reads, std::int64_t start, std::int64_t size,
         std::int64_t most, const char* name)
      : array_(file, reads, start, size),
        file_(file.number()),
        name_(name),
        end_{size, most},
        at_(end_) {}

  // Goes to the first entry that is at least `value`. False if a read was put off.
  bool seek(std::int64_t value) {
    if (at_.value < value) before_ = std::exchange(at_, end_);
    narrow(value);
    const bool is_near = !array_.block().empty();
    Entry latest = before_;
    Entry earlier = at_;
    for (int probe = 0; at_.place - before_.place > 1; ++probe) {
      const std::int64_t middle = is_near && probe == 0 ? before_.place + 1
                                  : probe >= kTrustedGuesses && probe % 2 == 1
                                      ? before_.place + (at_.place - before_.place) / 2
                                      : guess(earlier, latest, value);
      if (!array_.load(std::max(middle - kBlockEntries / 2, before_.place))) return false;
      check_block();
      narrow(value);
      if (probe == 0) latest = array_.block().back() < value ? at_ : before_;
      earlier = std::exchange(latest, array_.block().back() < value ? before_ : at_);
    }
    return true;
  }

  Entry before() const { return before_; }
  Entry at() const { return at_; }

 private:
  // The last two probes know the density near the goal, which in a merged corpus is not the mean.
  std::int64_t guess(Entry earlier, Entry latest, std::int64_t value) const {
    double place = earlier.value == latest.value ? -1 : interpolate(earlier, latest, value);
    if (place <= static_cast<double>(before_.place) || place > static_cast<double>(at_.place)) {
      place = interpolate(before_, at_, value);
    }
    return std::clamp(static_cast<std::int64_t>(place), before_.place + 1, at_.place - 1);
  }

  void narrow(std::int64_t value) {
    const auto block = array_.block();
    const std::int64_t place =
        array_.first() + (std::lower_bound(block.begin(), block.end(), value) - block.begin());
    if (place > array_.first() && place - 1 > before_.place) {
      before_ = {place - 1, array_[place - 1]};
    }
    if (place < array_.end() && place < at_.place) at_ = {place, array_[place]};
  }

  void check_block() const {
    const auto block = array_.block();
    const auto agrees = [&](Entry known) {
      if (known.place < array_.first()) return known.value <= block.front();
      if (known.place >= array_.end()) return known.value >= block.back();
      return known.value == array_[known.place];
    };
    if (!std::is_sorted(block.begin(), block.end()) || block.front() < 0 || !agrees(before_) ||
        !agrees(at_) || !agrees(end_)) {
      throw FileFault(
          file_, 0,
          std::string("its ") + name_ + " are out of order between entries " +
              std::to_string(std::max<std::int64_t>(std::min(before_.place, array_.first()), 0)) +
              " and " + std::to_string(std::max(at_.place, array_.end())));
    }
  }

  Array<std::int64_t> array_;
  std::size_t file_;
  const char* name_;
  Entry end_;
  Entry before_{-1, -1};
  Entry at_;
};

}  // namespace

bool mark_documents(const MegatronIndex& index, BatchReads& reads, std::int64_t first,
                    std::span<bool> begins) {
  const StoredFile& file = *index.file;
  const std::int64_t width = index.token_bytes;
  const std::int64_t count = index.sequences;
  Array<std::int32_t> lengths(file, reads, kHeaderBytes, count);
  Cursor offsets(file, reads, kHeaderBytes + 4 * count, count, index.tokens * width, "offsets");
  Cursor boundaries(file, reads, kHeaderBytes + 12 * count, index.boundaries, count,
                    "document boundaries");
  const std::int64_t stop = (first + std::ssize(begins)) * width;

  // Each offset that is used must agree with the lengths of the sequences on both its sides.
  const auto check_length = [&] {
    const auto [sequence, offset] = offsets.before();
    if (sequence < 0) return true;
    if (sequence >= lengths.end() && !lengths.load(sequence)) return false;
    if (offset % width != 0 || lengths[sequence] * width != offsets.at().value - offset) {
      throw FileFault(
          file.number(), 0,
          "the length of sequence " + std::to_string(sequence) + " does not fit its offsets");
    }
    return true;
  };

  if (!offsets.seek(first * width)) return false;
  for (;;) {
    const auto [sequence, offset] = offsets.at();
    // Both are asked for before either is waited for.
    const bool is_checked = check_length();
    if (offset >= stop) return is_checked;
    if (!boundaries.seek(sequence) || !is_checked) return false;
    // Empty sequences share an offset with the next, and a document may begin at any of them.
    if (!offsets.seek(offset + 1)) return false;
    if (boundaries.at().value < offsets.at().place) {
      begins[static_cast<std::size_t>(offset / width - first)] = true;
    }
  }
}

}  // namespace feedline::pipeline::tokens
