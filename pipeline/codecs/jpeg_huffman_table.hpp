#pragma once

#include <array>
#include <cstdint>

#include "pipeline/codecs/libjpeg.hpp"

namespace feedline::pipeline {

// One of a JPEG's Huffman tables (ITU-T T.81, annexes C and F.2.2), arranged so that one look-up
// decodes a whole coefficient, or two. `bits` always holds the stream's next bit at the top.
class HuffmanTable {
 public:
  static constexpr int kIndexBits = 10;
  static constexpr std::uint8_t kEndOfBlock = 128;  // As an advance.

  // A code and the magnitude bits after it. Read together as a number, they differ from the
  // coefficient by an amount that depends only on the code and the sign: `bias`, modulo 2^16.
  struct Symbol {
    std::int16_t value(std::uint64_t bits) const {
      return static_cast<std::int16_t>((bits >> (64 - length)) + bias);
    }

    std::uint8_t length;   // 0 if its code is too long for the index.
    std::uint8_t advance;  // From the last coefficient's place to this one's.
    std::uint16_t bias;
  };

  // A coefficient that lies wholly within the index, then a symbol whose fields count from the
  // start of the pair. Where two do not fit, the first is a zero that takes no bits. It is one
  // word, so that it is one load.
  class Pair {
   public:
    Pair() = default;
    Pair(std::uint8_t first_advance, std::uint16_t first_value, Symbol last)
        : word_(std::uint64_t{first_value} << 48U | std::uint64_t{first_advance} << 32U |
                std::uint64_t{last.bias} << 16U | std::uint64_t{last.advance} << 8U | last.length) {
    }

    std::uint8_t first_advance() const { return word_ >> 32U; }
    std::int16_t first_value() const { return static_cast<std::int16_t>(word_ >> 48U); }
    Symbol last() const {
      return {static_cast<std::uint8_t>(word_), static_cast<std::uint8_t>(word_ >> 8U),
              static_cast<std::uint16_t>(word_ >> 16U)};
    }

   private:
    std::uint64_t word_;
  };

  // libjpeg has checked `table`. Pairs are for AC coefficients only.
  HuffmanTable(const JHUFF_TBL& table, bool is_ac);

  // Throws std::runtime_error if no code matches.
  Symbol symbol(std::uint64_t bits) const {
    const Symbol found = symbols_[bits >> (64 - kIndexBits)];
    return found.length != 0 ? found : long_symbol(bits);
  }

  // If the first code is too long for the index, both advances are past the end of any block.
  Pair pair(std::uint64_t bits) const { return pairs_[bits >> (64 - kIndexBits)]; }

 private:
  static constexpr std::size_t kEntries = std::size_t{1} << kIndexBits;

  Symbol make_symbol(unsigned code, int code_length, std::uint8_t meaning, bool positive) const;
  Symbol long_symbol(std::uint64_t bits) const;

  const JHUFF_TBL& table_;
  bool is_ac_;
  // Of the codes of kIndexBits, which are the shortest that may leave no room for a sign.
  unsigned first_long_code_ = 0;
  unsigned first_long_place_ = 0;
  std::array<Symbol, kEntries> symbols_{};
  std::array<Pair, kEntries> pairs_;
};

}  // namespace feedline::pipeline
