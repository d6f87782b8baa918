#pragma once

#include <vector>

#include "pipeline/codecs/decoder.hpp"
#include "pipeline/codecs/libjpeg.hpp"

namespace feedline::pipeline {

// A copy of parts of a scan, without escapes and markers. In the file a 0xff of data is followed by
// a zero, and any other 0xff begins a marker. With those gone, the next bits are one load.
class ScanData {
 public:
  // This much after the data may be read. It is enough for one MCU of symbols of 31 bits.
  static constexpr std::size_t kOverrunBytes = std::size_t{D_MAX_BLOCKS_IN_MCU} * DCTSIZE2 * 4 + 16;

  static std::size_t buffer_bytes(Bytes scan) {
    return scan.size() + kOverlapBytes + kOverrunBytes;
  }

  ScanData(Bytes scan, std::uint8_t* buffer) : scan_(scan), buffer_(buffer) {}

  void clear();

  // Copies a part of the scan that begins in restart interval number `interval`. It stops at any
  // marker but the next restart, and when the buffer is full.
  void append(Bytes part, std::size_t interval = 0);

  const std::uint8_t* bytes() const { return buffer_; }
  std::size_t size() const { return interval_ends_.empty() ? 0 : interval_ends_.back(); }

  // Each restart marker ends an interval, and so does the end of each part.
  const std::vector<std::size_t>& interval_ends() const { return interval_ends_; }

  // Where a byte of the copy is in the scan. Bytes are asked for in their order.
  std::size_t offset_in_scan(std::size_t offset);

 private:
  static constexpr std::size_t kOverlapBytes = 64;  // Neighbouring parts share a few.

  // Bytes that were copied as they are.
  struct Run {
    std::size_t offset;
    std::size_t offset_in_scan;
  };

  Bytes scan_;
  std::uint8_t* buffer_;
  std::vector<std::size_t> interval_ends_;
  std::vector<Run> runs_;
  std::size_t last_run_asked_ = 0;
};

}  // namespace feedline::pipeline
