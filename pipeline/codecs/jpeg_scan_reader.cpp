#include "pipeline/codecs/jpeg_scan_reader.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <limits>

// It declares the stage that is replaced. That is no public interface, so with any release but
// those that this was written for, libjpeg decodes everything itself.
#if LIBJPEG_TURBO_VERSION_NUMBER / 1000 == 2001 && __has_include(<jpegint.h>)
#include <jpegint.h>
#define FEEDLINE_KNOWS_JPEGINT true
#else
#define FEEDLINE_KNOWS_JPEGINT false
#endif

namespace feedline::pipeline {
namespace {

constexpr unsigned kLastPlace = DCTSIZE2 - 1;

// The end of the data is checked once an MCU, and a symbol has at most 31 bits.
constexpr std::size_t kOverrunBytes = std::size_t{D_MAX_BLOCKS_IN_MCU} * DCTSIZE2 * 4 + 16;

// Where each coefficient of the zigzag sequence stands in its block.
constexpr auto kZigzag = [] {
  std::array<std::uint8_t, DCTSIZE2> places{};
  std::size_t next = 0;
  for (int diagonal = 0; diagonal < 2 * DCTSIZE - 1; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 != 0 ? step : diagonal - step;
      if (row < DCTSIZE && diagonal - row < DCTSIZE)
        places.at(next++) = row * DCTSIZE + diagonal - row;
    }
  }
  return places;
}();

}  // namespace

inline void ScanReader::Bits::refill() {
  std::uint64_t word = 0;
  std::memcpy(&word, next, sizeof word);
  ahead |= be64toh(word) >> count;
  next += (63 - count) / 8;
  count |= 56U;
}

inline void ScanReader::Bits::drop(unsigned used) {
  ahead <<= used;
  count -= used;
}

bool ScanReader::is_available() { return FEEDLINE_KNOWS_JPEGINT; }

bool ScanReader::can_read(jpeg_decompress_struct& jpeg) {
  return jpeg.arith_code == FALSE && jpeg_has_multiple_scans(&jpeg) == FALSE &&
         jpeg.data_precision == 8;
}

std::size_t ScanReader::buffer_bytes(const jpeg_decompress_struct& jpeg) {
  return jpeg.src->bytes_in_buffer + kOverrunBytes;
}

ScanReader::ScanReader(jpeg_decompress_struct& jpeg, Span columns, std::uint8_t* buffer)
    : jpeg_(jpeg) {
  const auto table = [&](bool is_ac, int number) {
    auto& built = tables_.at(2 * number + (is_ac ? 1 : 0));
    const JHUFF_TBL* const source =
        is_ac ? jpeg.ac_huff_tbl_ptrs[number] : jpeg.dc_huff_tbl_ptrs[number];
    if (!built) built = std::make_unique<HuffmanTable>(*source, is_ac);
    return built.get();
  };
  for (int block = 0; block < jpeg.blocks_in_MCU; ++block) {
    const int component = jpeg.MCU_membership[block];
    const jpeg_component_info& info = *jpeg.cur_comp_info[component];
    kinds_.push_back({table(false, info.dc_tbl_no), table(true, info.ac_tbl_no), component});
  }
  const int mcu_width = DCTSIZE * (jpeg.comps_in_scan == 1 ? 1 : jpeg.max_h_samp_factor);
  wanted_ = {columns.begin / mcu_width, (columns.end + mcu_width - 1) / mcu_width};
  copy_without_escapes({jpeg.src->next_input_byte, jpeg.src->bytes_in_buffer}, buffer);

#if FEEDLINE_KNOWS_JPEGINT
  jpeg.client_data = this;
  jpeg.entropy->decode_mcu = [](j_decompress_ptr state, JBLOCKROW* blocks) -> boolean {
    static_cast<ScanReader*>(state->client_data)->read_mcu(blocks);
    return TRUE;
  };
#endif
}

// In the file a 0xff of data is followed by a zero, and any other 0xff begins a marker. With those
// gone, a refill is one load.
void ScanReader::copy_without_escapes(Bytes scan, std::uint8_t* out) {
  interval_bounds_.push_back(out);
  const std::uint8_t* in = scan.data();
  const std::uint8_t* const end = in + scan.size();
  for (;;) {
    const auto* escape = static_cast<const std::uint8_t*>(std::memchr(in, 0xff, end - in));
    if (escape == nullptr) throw_truncated();
    out = std::copy(in, escape, out);
    in = std::find_if(escape, end, [](std::uint8_t byte) { return byte != 0xff; });
    if (in == end) throw_truncated();
    const std::uint8_t marker = *in++;
    if (marker == 0) {
      *out++ = 0xff;
      continue;
    }
    const std::size_t expected_restart = JPEG_RST0 + (interval_bounds_.size() - 1) % 8;
    interval_bounds_.push_back(out);
    if (marker != expected_restart) break;
  }
  std::fill_n(out, kOverrunBytes, 0);
}

void ScanReader::begin_interval() {
  if (++interval_ >= interval_bounds_.size()) throw_corrupt("JPEG", "a restart marker is missing");
  bits_ = {interval_bounds_[interval_ - 1]};
  last_dc_ = {};
  mcus_left_ = jpeg_.restart_interval != 0 ? jpeg_.restart_interval
                                           : std::numeric_limits<std::size_t>::max();
}

// libjpeg has zeroed `blocks`, and passes none for rows that it skips.
void ScanReader::read_mcu(JBLOCKROW* blocks) {
  if (mcus_left_ == 0) begin_interval();
  --mcus_left_;
  if (blocks != nullptr && column_ >= wanted_.begin && column_ < wanted_.end) {
    read_blocks<true>(blocks);
  } else {
    read_blocks<false>(nullptr);
  }
  if (++column_ == static_cast<int>(jpeg_.MCUs_per_row)) column_ = 0;
  if (bits_.next - bits_.count / 8 > interval_bounds_[interval_]) {
    throw_corrupt("JPEG", "its compressed data ends early");
  }
}

template <bool kStore>
void ScanReader::read_blocks(JBLOCKROW* blocks) {
  Bits bits = bits_;  // In registers.
  for (const BlockKind& kind : kinds_) {
    JCOEF* const block = kStore ? **blocks++ : nullptr;
    bits.refill();
    const HuffmanTable::Symbol dc = kind.dc->symbol(bits.ahead);
    JCOEF& level = last_dc_[kind.component];
    level = static_cast<JCOEF>(level + dc.value(bits.ahead));
    bits.drop(dc.length);
    if constexpr (kStore) block[0] = level;
    read_ac<kStore>(bits, *kind.ac, block);
  }
  bits_ = bits;
}

// Each step waits for the last one's look-up, so that look-up goes first: ahead of the refill,
// since a symbol leaves at least 25 bits, and ahead of the stores, which some processors make loads
// wait for.
template <bool kStore>
[[gnu::always_inline]] inline void ScanReader::read_ac(Bits& bits, const HuffmanTable& table,
                                                       JCOEF* block) {
  const auto store = [&](std::size_t at, JCOEF value) {
    if constexpr (kStore) block[at] = value;
  };
  for (std::size_t place = 0; place < kLastPlace;) {
    HuffmanTable::Pair pair = table.pair(bits.ahead);
    bits.refill();
    while (place + pair.last().advance < kLastPlace) {
      const std::size_t first_at = kZigzag[place + pair.first_advance()];
      const std::size_t last_at = kZigzag[place += pair.last().advance];
      const JCOEF first_value = pair.first_value();
      const JCOEF last_value = pair.last().value(bits.ahead);
      bits.drop(pair.last().length);
      pair = table.pair(bits.ahead);
      bits.refill();
      store(first_at, first_value);
      store(last_at, last_value);
    }
    if (pair.last().advance >= HuffmanTable::kEndOfBlock &&
        place + pair.first_advance() < kLastPlace) {
      store(kZigzag[place + pair.first_advance()], pair.first_value());
      bits.drop(pair.last().length);
      return;
    }

    // A long code, or the block's last coefficients, after which the next block begins unannounced.
    const HuffmanTable::Symbol symbol = table.symbol(bits.ahead);
    const JCOEF value = symbol.value(bits.ahead);
    bits.drop(symbol.length);
    place += symbol.advance;
    if (value != 0) store(kZigzag[std::min<std::size_t>(place, kLastPlace)], value);
  }
}

}  // namespace feedline::pipeline
