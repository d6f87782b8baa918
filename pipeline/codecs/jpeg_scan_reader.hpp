#pragma once

#include "pipeline/codecs/jpeg_index.hpp"
#include "pipeline/codecs/jpeg_mcu_layout.hpp"
#include "pipeline/codecs/jpeg_scan_data.hpp"

namespace feedline::pipeline {

// Reads a baseline JPEG's MCUs one after another, two coefficients a step. It gives the
// coefficients that libjpeg's Huffman decoder gives, and throws Undecodable where that warns.
class ScanReader {
 public:
  ScanReader(const McuLayout& layout, ScanData& data, std::size_t restart_interval)
      : layout_(layout), data_(data), restart_interval_(restart_interval) {}

  // Goes to a stretch of the scan, or to the whole, whose first MCU has the number `mcu`.
  void start(const JpegIndex::Stretch& stretch, std::size_t mcu);

  // Into zeroed blocks.
  void read(int mcus, JCOEF* blocks);
  void skip(int mcus);

  // Of the next MCU.
  Checkpoint checkpoint();

 private:
  // At least 56 bits are there after each refill().
  struct Bits {
    void refill();
    void drop(unsigned used);

    const std::uint8_t* next = nullptr;
    std::uint64_t ahead = 0;
    unsigned count = 0;
  };

  void restart_if_due();

  template <bool kStore>
  void read_mcus(int mcus, JCOEF* block);
  template <bool kStore>
  static void read_ac(Bits& bits, const HuffmanTable& table, JCOEF* block);

  const McuLayout& layout_;
  ScanData& data_;
  std::size_t restart_interval_;  // In MCUs, or 0.
  std::size_t interval_ = 0;      // Among those of data_.
  std::size_t mcus_left_ = 0;     // In the interval.
  Bits bits_;
  DcLevels levels_{};
};

}  // namespace feedline::pipeline
