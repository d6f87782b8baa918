#pragma once

#include <optional>
#include <vector>

#include "pipeline/codecs/jpeg_scan_reader.hpp"

namespace feedline::pipeline {

// Takes the place of the stage of libjpeg that turns a baseline JPEG's scan into rows of blocks,
// and gives the same ones. Headers and upsampling stay with libjpeg.
//
// With no index, every block above and beside the window must be read, and an index can be made on
// the way. With one, each row is read from the checkpoint before the window.
class BlockStage {
 public:
  // Whether this build's libjpeg is one whose internals it knows.
  static bool is_available();

  // The rest, such as progressive files, are left to libjpeg.
  static bool can_read(jpeg_decompress_struct& jpeg);

  static std::size_t buffer_bytes(const jpeg_decompress_struct& jpeg, Span columns);

  // Call after jpeg_start_decompress() and before any row is read. `columns` is the pixels that
  // jpeg_crop_scanline() gave.
  BlockStage(jpeg_decompress_struct& jpeg, Span columns, const Indexing& indexing,
             std::uint8_t* buffer);
  BlockStage(const BlockStage&) = delete;
  BlockStage& operator=(const BlockStage&) = delete;
  ~BlockStage() = default;

  // Call after the last row. If an index is wanted, it reads the rest of the scan and hands it
  // over.
  void finish_index();

 private:
  int write_samples(JSAMPIMAGE planes);
  void transform(int row, JSAMPIMAGE planes, int row_in_planes);

  // Each reads the wanted MCUs of a row into blocks_. Rows are asked for in their order.
  void read_from_start(int row);
  void read_from_checkpoint(int row);
  void pass_next_row(Span kept);

  jpeg_decompress_struct& jpeg_;
  const Indexing& indexing_;
  Bytes scan_;
  ScanShape shape_;
  Span wanted_;  // Columns of MCUs.
  McuLayout layout_;
  ScanData data_;
  JCOEF* blocks_;
  ScanReader reader_;

  std::optional<JpegIndex> index_;

  int next_row_ = 0;
  std::vector<int> checkpoint_columns_;  // If an index is being made.
  std::vector<Checkpoint> checkpoints_;
};

}  // namespace feedline::pipeline
