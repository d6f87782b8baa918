#include "pipeline/codecs/jpeg_huffman_table.hpp"

#include <algorithm>

#include "pipeline/codecs/decoder.hpp"

namespace feedline::pipeline {
namespace {

constexpr int kMaxCodeLength = 16;
constexpr std::uint8_t kSixteenZeros = 0xf0;

int magnitude_bits(std::uint8_t meaning) { return meaning & 15; }

}  // namespace

HuffmanTable::HuffmanTable(const JHUFF_TBL& table, bool is_ac) : table_(table), is_ac_(is_ac) {
  // How many bits of each index decide its symbol: the code, and the sign if there is one.
  std::array<std::uint8_t, kEntries> deciding{};
  deciding.fill(kIndexBits + 1);

  const std::uint8_t* meaning = std::begin(table.huffval);
  unsigned code = 0;
  for (int length = 1; length <= kIndexBits; ++length, code <<= 1U) {
    first_long_code_ = code;
    first_long_place_ = meaning - std::begin(table.huffval);
    for (int n = 0; n < table.bits[length]; ++n, ++code, ++meaning) {
      const unsigned sign_bits = magnitude_bits(*meaning) > 0 ? 1 : 0;
      const int spare = kIndexBits - length - static_cast<int>(sign_bits);
      for (unsigned sign = 0; spare >= 0 && sign <= sign_bits; ++sign) {
        const unsigned first = (code << sign_bits | sign) << spare;
        std::fill_n(&symbols_[first], 1 << spare, make_symbol(code, length, *meaning, sign != 0));
        std::fill_n(&deciding[first], 1 << spare, kIndexBits - spare);
      }
    }
  }

  for (std::size_t index = 0; is_ac && index < kEntries; ++index) {
    const Symbol first = symbols_[index];
    const std::size_t rest = (index << first.length) % kEntries;
    if (first.length == 0) {
      pairs_[index] = {kEndOfBlock, 0, {0, kEndOfBlock, 0}};
    } else if (first.advance == kEndOfBlock || first.length + deciding[rest] > kIndexBits) {
      pairs_[index] = {1, 0, first};
    } else {
      const Symbol second = symbols_[rest];
      const std::size_t first_bits = index >> (kIndexBits - first.length);
      pairs_[index] = {first.advance,
                       static_cast<std::uint16_t>(first_bits + first.bias),
                       {static_cast<std::uint8_t>(first.length + second.length),
                        static_cast<std::uint8_t>(first.advance + second.advance),
                        static_cast<std::uint16_t>(second.bias - (first_bits << second.length))}};
    }
  }
}

HuffmanTable::Symbol HuffmanTable::make_symbol(unsigned code, int code_length, std::uint8_t meaning,
                                               bool positive) const {
  const int size = magnitude_bits(meaning);
  const bool ends_block = is_ac_ && size == 0 && meaning != kSixteenZeros;
  // A negative value is stored as its distance from -(2^size - 1).
  const unsigned lowest = positive ? 0 : (1U << size) - 1;
  return {static_cast<std::uint8_t>(code_length + size),
          static_cast<std::uint8_t>(ends_block ? kEndOfBlock : meaning / 16 + 1),
          static_cast<std::uint16_t>(0 - (code << size) - lowest)};
}

HuffmanTable::Symbol HuffmanTable::long_symbol(std::uint64_t bits) const {
  unsigned first_code = first_long_code_;
  unsigned first_place = first_long_place_;
  for (int length = kIndexBits; length <= kMaxCodeLength; ++length) {
    const auto code = static_cast<unsigned>(bits >> (64 - length));
    const unsigned count = table_.bits[length];
    if (code - first_code < count) {
      return make_symbol(code, length, table_.huffval[first_place + code - first_code],
                         (bits << length) >> 63U != 0);
    }
    first_code = (first_code + count) << 1U;
    first_place += count;
  }
  throw_corrupt("JPEG", "a bad Huffman code");
}

}  // namespace feedline::pipeline
