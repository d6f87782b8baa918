#include "pipeline/codecs/jpeg_index.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace feedline::pipeline {
namespace {

constexpr std::uint32_t kMaxScanBytes = 1U << 28U;  // So that a checkpoint can count its bits.
constexpr int kMaxPerRow = 16;
constexpr int kUsualLevelBits = 9;
constexpr int kMaxLevelBits = 16;

unsigned position_bits(const ScanShape& shape) { return std::bit_width(shape.bytes) + 3; }

int column_of(const ScanShape& shape, int per_row, int place) {
  return 2 * shape.columns * place / (3 * per_row);
}

std::uint64_t word_at(const std::uint8_t* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return le64toh(word);
}

}  // namespace

std::size_t JpegIndex::Header::checkpoint_bits() const {
  std::size_t bits = position_bits(shape);
  for (const std::uint8_t more : level_bits) bits += more;
  return bits;
}

// With room to load a whole word at the last field.
std::size_t JpegIndex::Header::packed_bytes() const {
  return sizeof(Header) + checkpoint_bits() * per_row * shape.rows / 8 + sizeof(std::uint64_t);
}

std::vector<int> JpegIndex::columns_for(const ScanShape& shape, std::size_t bytes) {
  if (shape.bytes >= kMaxScanBytes || bytes < sizeof(Header)) return {};
  const std::size_t bits = position_bits(shape) + kUsualLevelBits * shape.components;
  const std::size_t affordable = (bytes - sizeof(Header)) * 8 / (bits * shape.rows);
  const int useful = std::clamp(2 * shape.columns / 3, 1, kMaxPerRow);
  const int per_row = static_cast<int>(std::min<std::size_t>(affordable, useful));
  std::vector<int> columns(per_row);
  for (int place = 0; place < per_row; ++place) columns[place] = column_of(shape, per_row, place);
  return columns;
}

std::vector<std::uint8_t> JpegIndex::pack(const ScanShape& shape,
                                          std::span<const Checkpoint> checkpoints) {
  Header header{shape, static_cast<int>(checkpoints.size() / shape.rows)};
  for (int c = 0; c < shape.components; ++c) {
    const auto level = [c](const Checkpoint& checkpoint) { return checkpoint.levels[c]; };
    const auto [lowest, highest] = std::ranges::minmax(checkpoints, {}, level);
    header.lowest[c] = level(lowest);
    header.level_bits[c] = std::bit_width(static_cast<unsigned>(level(highest) - level(lowest)));
  }

  std::vector<std::uint8_t> packed(header.packed_bytes());
  std::memcpy(packed.data(), &header, sizeof header);
  std::size_t bit = 8 * sizeof header;
  const auto put = [&](std::uint64_t value, unsigned bits) {
    const std::uint64_t word = htole64(packed[bit / 8] | value << (bit % 8));
    std::memcpy(&packed[bit / 8], &word, sizeof word);
    bit += bits;
  };
  for (const Checkpoint& checkpoint : checkpoints) {
    put(checkpoint.bit, position_bits(shape));
    for (int c = 0; c < shape.components; ++c) {
      put(checkpoint.levels[c] - header.lowest[c], header.level_bits[c]);
    }
  }
  return packed;
}

std::optional<JpegIndex> JpegIndex::open(Bytes packed, const ScanShape& shape) {
  Header header;
  if (packed.size() < sizeof header) return {};
  std::memcpy(&header, packed.data(), sizeof header);
  if (header.shape != shape || header.per_row < 1 || header.per_row > kMaxPerRow ||
      std::ranges::max(header.level_bits) > kMaxLevelBits ||
      header.packed_bytes() != packed.size()) {
    return {};
  }
  return JpegIndex(header, packed.subspan(sizeof header));
}

Checkpoint JpegIndex::checkpoint(std::size_t number) const {
  std::size_t bit = number * header_.checkpoint_bits();
  const auto take = [&](unsigned bits) {
    const std::uint64_t word = word_at(&fields_[bit / 8]) >> (bit % 8);
    bit += bits;
    return static_cast<std::uint32_t>(word & ((std::uint64_t{1} << bits) - 1));
  };
  Checkpoint found{take(position_bits(header_.shape))};
  for (int c = 0; c < header_.shape.components; ++c) {
    found.levels[c] = static_cast<std::int16_t>(header_.lowest[c] + take(header_.level_bits[c]));
  }
  return found;
}

JpegIndex::Stretch JpegIndex::stretch(Bytes scan, int row, Span columns) const {
  const int per_row = header_.per_row;
  const auto column = [&](int place) { return column_of(header_.shape, per_row, place); };
  int first = 0;
  while (first + 1 < per_row && column(first + 1) <= columns.begin) ++first;
  int past = first + 1;
  while (past < per_row && column(past) < columns.end) ++past;

  const std::size_t row_start = static_cast<std::size_t>(row) * per_row;
  const Checkpoint start = checkpoint(row_start + first);
  const bool ends_scan = past == per_row && row + 1 == header_.shape.rows;
  // The last byte may be shared with the next stretch, and may have an escape after it.
  const std::size_t wanted_end = ends_scan ? scan.size() : checkpoint(row_start + past).bit / 8 + 2;
  const std::size_t end = std::min(wanted_end, scan.size());
  const std::size_t begin = std::min<std::size_t>(start.bit / 8, end);
  return {column(first), scan.subspan(begin, end - begin), start.bit % 8, start.levels};
}

}  // namespace feedline::pipeline
