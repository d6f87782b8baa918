#include "pipeline/codecs/jpeg_block_stage.hpp"

#include <algorithm>

#include "pipeline/codecs/jpeg_kernels.hpp"
#include "pipeline/codecs/libjpeg_stages.hpp"

namespace feedline::pipeline {
namespace {

constexpr std::size_t kBlockAlignment = 64;  // The inverse DCT loads whole vectors.

Bytes scan_of(const jpeg_decompress_struct& jpeg) {
  return {jpeg.src->next_input_byte, jpeg.src->bytes_in_buffer};
}

Span mcus_of(const jpeg_decompress_struct& jpeg, Span columns) {
  const int width = DCTSIZE * (jpeg.comps_in_scan == 1 ? 1 : jpeg.max_h_samp_factor);
  return {columns.begin / width, (columns.end + width - 1) / width};
}

JCOEF* aligned_blocks(std::uint8_t* memory) {
  const std::size_t excess = reinterpret_cast<std::uintptr_t>(memory) % kBlockAlignment;
  return reinterpret_cast<JCOEF*>(memory + kBlockAlignment - excess);
}

[[maybe_unused]] void convert_colour(j_decompress_ptr jpeg, JSAMPIMAGE planes, JDIMENSION first,
                                     JSAMPARRAY out, int rows) {
  for (JDIMENSION y = first; y < first + rows; ++y) {
    ycc_to_rgb(planes[0][y], planes[1][y], planes[2][y], jpeg->output_width, *out++);
  }
}

}  // namespace

bool BlockStage::is_available() { return FEEDLINE_KNOWS_JPEGINT; }

bool BlockStage::can_read(jpeg_decompress_struct& jpeg) {
  return jpeg.arith_code == FALSE && jpeg_has_multiple_scans(&jpeg) == FALSE &&
         jpeg.data_precision == 8;
}

std::size_t BlockStage::buffer_bytes(const jpeg_decompress_struct& jpeg, Span columns) {
  return ScanData::buffer_bytes(scan_of(jpeg)) + kBlockAlignment +
         sizeof(JBLOCK) * jpeg.blocks_in_MCU * mcus_of(jpeg, columns).size();
}

BlockStage::BlockStage(jpeg_decompress_struct& jpeg, Span columns, const Indexing& indexing,
                       std::uint8_t* buffer)
    : jpeg_(jpeg),
      indexing_(indexing),
      scan_(scan_of(jpeg)),
      shape_{static_cast<std::uint32_t>(std::min<std::size_t>(scan_.size(), UINT32_MAX)),
             static_cast<int>(jpeg.MCU_rows_in_scan), static_cast<int>(jpeg.MCUs_per_row),
             jpeg.comps_in_scan},
      wanted_(mcus_of(jpeg, columns)),
      layout_(jpeg),
      data_(scan_, buffer),
      blocks_(aligned_blocks(buffer + ScanData::buffer_bytes(scan_))),
      reader_(layout_, data_, jpeg.restart_interval),
      index_(JpegIndex::open(indexing.known, shape_)) {
  if (!index_) {
    reader_.start({.data = scan_}, 0);
    if (indexing.keep) checkpoint_columns_ = JpegIndex::columns_for(shape_, indexing.budget_bytes);
    checkpoints_.reserve(checkpoint_columns_.size() * shape_.rows);
  }

#if FEEDLINE_KNOWS_JPEGINT
  jpeg.client_data = this;
  jpeg.coef->decompress_data = [](j_decompress_ptr state, JSAMPIMAGE planes) {
    return static_cast<BlockStage*>(state->client_data)->write_samples(planes);
  };
  stop_reading_scan(jpeg);  // jpeg_skip_scanlines() then only counts rows.
  if (has_jpeg_kernels() && jpeg.jpeg_color_space == JCS_YCbCr &&
      jpeg.output_width >= kColourStep) {
    jpeg.cconvert->color_convert = convert_colour;
  }
#endif
}

#if FEEDLINE_KNOWS_JPEGINT

// libjpeg asks for one row of MCUs at a time, or for several if the scan has a single component.
int BlockStage::write_samples(JSAMPIMAGE planes) {
  const int count = jpeg_.comps_in_scan == 1 ? jpeg_.cur_comp_info[0]->v_samp_factor : 1;
  const int first = static_cast<int>(jpeg_.input_iMCU_row) * count;
  for (int row = first; row < std::min(first + count, shape_.rows); ++row) {
    std::fill_n(blocks_, wanted_.size() * layout_.coefficients(), 0);
    if (index_) {
      read_from_checkpoint(row);
    } else {
      read_from_start(row);
    }
    transform(row, planes, row - first);
  }
  ++jpeg_.output_iMCU_row;
  if (++jpeg_.input_iMCU_row < jpeg_.total_iMCU_rows) return JPEG_ROW_COMPLETED;
  jpeg_.inputctl->finish_input_pass(&jpeg_);
  return JPEG_SCAN_COMPLETED;
}

// MCUs at the right and the bottom may have blocks that lie outside the image.
void BlockStage::transform(int row, JSAMPIMAGE planes, int row_in_planes) {
  const bool has_kernels = has_jpeg_kernels();
  const std::size_t mcu_stride = layout_.coefficients();
  JCOEF* first_block = blocks_;
  for (jpeg_component_info* const info : std::span(jpeg_.cur_comp_info, jpeg_.comps_in_scan)) {
    const int width = info->MCU_width;
    const int columns = std::min(wanted_.end * width, static_cast<int>(info->width_in_blocks)) -
                        wanted_.begin * width;
    const int rows = std::min(info->MCU_height,
                              static_cast<int>(info->height_in_blocks) - row * info->MCU_height);
    for (std::ptrdiff_t y = 0; y < rows; ++y) {
      JSAMPARRAY samples = planes[info->component_index] + (row_in_planes + y) * DCTSIZE;
      JCOEF* mcu = first_block + y * width * DCTSIZE2;
      std::ptrdiff_t x = 0;
      const auto next_block = [&] {
        JCOEF* const block = mcu + x * DCTSIZE2;
        if (++x == width) {
          x = 0;
          mcu += mcu_stride;
        }
        return block;
      };
      for (int column = 0; column < columns; column += 2) {
        const bool is_pair = column + 1 < columns;
        JCOEF* const left = next_block();
        JCOEF* const right = is_pair ? next_block() : left;
        const std::size_t at = std::size_t{DCTSIZE} * column;
        if (has_kernels && is_pair &&
            inverse_dct_of_two(left, right, info->quant_table->quantval, samples, at)) {
          continue;
        }
        const inverse_DCT_method_ptr inverse_dct = jpeg_.idct->inverse_DCT[info->component_index];
        inverse_dct(&jpeg_, info, left, samples, at);
        if (is_pair) inverse_dct(&jpeg_, info, right, samples, at + DCTSIZE);
      }
    }
    first_block += std::ptrdiff_t{info->MCU_blocks} * DCTSIZE2;
  }
}

#endif

void BlockStage::read_from_start(int row) {
  while (next_row_ < row) pass_next_row({});
  pass_next_row(wanted_);
}

void BlockStage::pass_next_row(Span kept) {
  int column = 0;
  const auto pass_until = [&](int end) {
    const int first = std::clamp(kept.begin, column, end);
    const int past = std::clamp(kept.end, column, end);
    reader_.skip(first - column);
    if (past > first)
      reader_.read(past - first, blocks_ + (first - kept.begin) * layout_.coefficients());
    reader_.skip(end - past);
    column = end;
  };
  for (const int next : checkpoint_columns_) {
    pass_until(next);
    checkpoints_.push_back(reader_.checkpoint());
  }
  pass_until(shape_.columns);
  ++next_row_;
}

void BlockStage::finish_index() {
  if (checkpoint_columns_.empty()) return;
  try {
    while (next_row_ < shape_.rows) pass_next_row({});
  } catch (const Undecodable&) {
    return;  // The damage lies below the window.
  }
  indexing_.keep(JpegIndex::pack(shape_, checkpoints_));
}

void BlockStage::read_from_checkpoint(int row) {
  const JpegIndex::Stretch stretch = index_->stretch(scan_, row, wanted_);
  reader_.start(stretch, static_cast<std::size_t>(row) * shape_.columns + stretch.column);
  reader_.skip(wanted_.begin - stretch.column);
  reader_.read(wanted_.size(), blocks_);
}

}  // namespace feedline::pipeline
