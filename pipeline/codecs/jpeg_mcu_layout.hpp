#pragma once

#include <vector>

#include "pipeline/codecs/jpeg_huffman_table.hpp"

namespace feedline::pipeline {

// The blocks that each MCU of a scan has, with their Huffman tables.
class McuLayout {
 public:
  struct Block {
    const HuffmanTable* dc;
    const HuffmanTable* ac;
    int component;
  };

  // Call after jpeg_start_decompress().
  explicit McuLayout(const jpeg_decompress_struct& jpeg);
  McuLayout(const McuLayout&) = delete;
  McuLayout& operator=(const McuLayout&) = delete;
  ~McuLayout() = default;

  const std::vector<Block>& blocks() const { return blocks_; }
  std::size_t coefficients() const { return blocks_.size() * DCTSIZE2; }

 private:
  std::vector<HuffmanTable> tables_;
  std::vector<Block> blocks_;
};

}  // namespace feedline::pipeline
