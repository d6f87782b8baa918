#pragma once

#include <array>
#include <memory>
#include <vector>

#include "pipeline/codecs/decoder.hpp"
#include "pipeline/codecs/jpeg_huffman_table.hpp"

namespace feedline::pipeline {

// Takes the place of libjpeg's Huffman decoder for a baseline JPEG, and gives the same
// coefficients. That stage is most of the time of a cropped decode, because every block above and
// beside the window must still be read. This one reads two coefficients a step and stores none
// outside the window. Headers, the inverse DCT, upsampling and colour stay with libjpeg.
class ScanReader {
 public:
  // Whether this build's libjpeg is one whose internals it knows.
  static bool is_available();

  // The rest, such as progressive files, are left to libjpeg.
  static bool can_read(jpeg_decompress_struct& jpeg);

  static std::size_t buffer_bytes(const jpeg_decompress_struct& jpeg);

  // Call after jpeg_start_decompress() and before any row is read. `columns` is in pixels.
  ScanReader(jpeg_decompress_struct& jpeg, Span columns, std::uint8_t* buffer);
  ScanReader(const ScanReader&) = delete;
  ScanReader& operator=(const ScanReader&) = delete;
  ~ScanReader() = default;

 private:
  // At least 56 bits are there after each refill().
  struct Bits {
    void refill();
    void drop(unsigned used);

    const std::uint8_t* next = nullptr;
    std::uint64_t ahead = 0;
    unsigned count = 0;
  };

  struct BlockKind {
    const HuffmanTable* dc;
    const HuffmanTable* ac;
    int component;
  };

  void copy_without_escapes(Bytes scan, std::uint8_t* out);
  void begin_interval();
  void read_mcu(JBLOCKROW* blocks);

  template <bool kStore>
  void read_blocks(JBLOCKROW* blocks);
  template <bool kStore>
  static void read_ac(Bits& bits, const HuffmanTable& table, JCOEF* block);

  const jpeg_decompress_struct& jpeg_;
  std::array<std::unique_ptr<HuffmanTable>, std::size_t{2} * NUM_HUFF_TBLS> tables_;
  std::vector<BlockKind> kinds_;  // For each block of an MCU.
  Span wanted_;                   // In MCUs.
  int column_ = 0;

  std::vector<const std::uint8_t*>
      interval_bounds_;        // Restart markers divide the scan into intervals.
  std::size_t interval_ = 0;   // From 1.
  std::size_t mcus_left_ = 0;  // In the interval.
  Bits bits_;
  std::array<JCOEF, MAX_COMPS_IN_SCAN> last_dc_{};
};

}  // namespace feedline::pipeline
