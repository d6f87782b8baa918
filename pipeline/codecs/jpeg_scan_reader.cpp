#include "pipeline/codecs/jpeg_scan_reader.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <limits>

namespace feedline::pipeline {
namespace {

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

constexpr std::size_t kLastPlace = DCTSIZE2 - 1;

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

void ScanReader::start(const JpegIndex::Stretch& stretch, std::size_t mcu) {
  const std::size_t length =
      restart_interval_ != 0 ? restart_interval_ : std::numeric_limits<std::size_t>::max();
  data_.clear();
  data_.append(stretch.data, mcu / length);
  interval_ = 0;
  mcus_left_ = length - mcu % length;
  bits_ = {data_.bytes()};
  bits_.refill();
  bits_.drop(stretch.first_bit);
  levels_ = stretch.levels;
}

void ScanReader::read(int mcus, JCOEF* blocks) { read_mcus<true>(mcus, blocks); }

void ScanReader::skip(int mcus) { read_mcus<false>(mcus, nullptr); }

Checkpoint ScanReader::checkpoint() {
  restart_if_due();
  const std::size_t bit = 8 * (bits_.next - data_.bytes()) - bits_.count;
  return {static_cast<std::uint32_t>(8 * data_.offset_in_scan(bit / 8) + bit % 8), levels_};
}

inline void ScanReader::restart_if_due() {
  if (mcus_left_ != 0) return;
  if (interval_ + 1 == data_.interval_ends().size()) {
    throw_corrupt("JPEG", "a restart marker is missing");
  }
  bits_ = {data_.bytes() + data_.interval_ends()[interval_++]};
  levels_ = {};
  mcus_left_ = restart_interval_;
}

template <bool kStore>
void ScanReader::read_mcus(int mcus, JCOEF* block) {
  for (; mcus > 0; --mcus) {
    restart_if_due();
    --mcus_left_;
    Bits bits = bits_;  // In registers.
    for (const McuLayout::Block& kind : layout_.blocks()) {
      bits.refill();
      const HuffmanTable::Symbol dc = kind.dc->symbol(bits.ahead);
      JCOEF& level = levels_[kind.component];
      level = static_cast<JCOEF>(level + dc.value(bits.ahead));
      bits.drop(dc.length);
      if constexpr (kStore) block[0] = level;
      read_ac<kStore>(bits, *kind.ac, block);
      if constexpr (kStore) block += DCTSIZE2;
    }
    bits_ = bits;
    if (bits.next - bits.count / 8 > data_.bytes() + data_.interval_ends()[interval_]) {
      throw_corrupt("JPEG", "its compressed data ends early");
    }
  }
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
