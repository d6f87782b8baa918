#pragma once

#include <array>
#include <optional>
#include <vector>

#include "pipeline/codecs/decoder.hpp"

namespace feedline::pipeline {

// The DC coefficient of each component's last block, from which the next one's is counted.
using DcLevels = std::array<std::int16_t, 4>;

// All that is needed to begin reading a scan at one MCU.
struct Checkpoint {
  std::uint32_t bit = 0;  // From the start of the scan, as it is in the file.
  DcLevels levels{};
};

struct ScanShape {
  std::uint32_t bytes = 0;  // To the end of the file.
  int rows = 0;             // Of MCUs.
  int columns = 0;
  int components = 0;

  bool operator==(const ScanShape&) const = default;
};

// Checkpoints in a baseline JPEG's scan, at the same few columns of every row of MCUs. They lie in
// the left two thirds, because a window seldom begins further right and needs none to end at.
//
// An index is made only of a scan that has been read to its end with no error. So a damaged file is
// always read from its start, and fails for the same windows in every epoch.
class JpegIndex {
 public:
  // The columns to have checkpoints at, for an index of about `bytes`. None if that is too little.
  static std::vector<int> columns_for(const ScanShape& shape, std::size_t bytes);

  // `checkpoints` has those of each row in turn.
  static std::vector<std::uint8_t> pack(const ScanShape& shape,
                                        std::span<const Checkpoint> checkpoints);

  // Empty unless `packed`, which outlives the index, is for a scan of this shape.
  static std::optional<JpegIndex> open(Bytes packed, const ScanShape& shape);

  // The part of a row that must be read for some of its MCUs.
  struct Stretch {
    int column = 0;  // Of the first MCU.
    Bytes data;      // Within the scan, whatever the index holds.
    unsigned first_bit = 0;
    DcLevels levels{};
  };

  Stretch stretch(Bytes scan, int row, Span columns) const;

 private:
  // The checkpoints follow it, each field in as few bits as its range needs.
  struct Header {
    std::size_t checkpoint_bits() const;
    std::size_t packed_bytes() const;

    ScanShape shape;
    int per_row = 0;
    DcLevels lowest{};
    std::array<std::uint8_t, 4> level_bits{};
  };

  JpegIndex(const Header& header, Bytes fields) : header_(header), fields_(fields) {}

  Checkpoint checkpoint(std::size_t number) const;

  Header header_;
  Bytes fields_;
};

}  // namespace feedline::pipeline
