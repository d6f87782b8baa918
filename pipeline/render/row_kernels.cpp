#include "pipeline/render/row_kernels.hpp"

#include <algorithm>
#include <cstring>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/render/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int32_t kHalf = 1 << (kWeightBits - 1);

#if HWY_TARGET == HWY_SCALAR

// The definition that the vector code must match.
std::uint8_t weighted_sum(const std::uint8_t* first, std::size_t step, const WeightPair* weights,
                          int count) {
  std::int32_t sum = kHalf;
  for (int i = 0; i < count; ++i) sum += first[i * step] * weights[i / 2].weight(i % 2);
  return static_cast<std::uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
}

void along_x(Strip input, const Taps& taps, std::uint8_t* out, std::size_t out_stride) {
  for (int y = 0; y < input.rows; ++y) {
    for (int x = 0; x < taps.size(); ++x) {
      const std::uint8_t* const first = input.pixels + y * input.stride + row_bytes(taps.starts[x]);
      for (int c = 0; c < kChannels; ++c) {
        out[y * out_stride + row_bytes(x) + c] =
            weighted_sum(first + c, kChannels, taps.weights_of(x), taps.length);
      }
    }
  }
}

void along_y(Strip input, const WeightPair* weights, std::size_t bytes, std::uint8_t* out) {
  for (std::size_t i = 0; i < bytes; ++i) {
    out[i] = weighted_sum(input.pixels + i, input.stride, weights, input.rows);
  }
}

#else

// A vector is one or two blocks of 16 bytes.
constexpr std::size_t kBlocks = HWY_CAP_GE256 ? 2 : 1;
using Block = hn::FixedTag<std::uint8_t, 16>;
using D8 = hn::FixedTag<std::uint8_t, 16 * kBlocks>;
using D16 = hn::Repartition<std::int16_t, D8>;
using D32 = hn::Repartition<std::int32_t, D8>;
using V8 = hn::Vec<D8>;
using V16 = hn::Vec<D16>;
using V32 = hn::Vec<D32>;

// Each lane's pair of values times the two weights.
HWY_INLINE V32 products(V16 pairs, const std::array<std::int16_t, 2>& weights) {
  std::int32_t both = 0;
  std::memcpy(&both, weights.data(), sizeof both);
  V32 rest = hn::Zero(D32());
  const V32 some = hn::ReorderWidenMulAccumulate(
      D32(), pairs, hn::BitCast(D16(), hn::Set(D32(), both)), hn::Zero(D32()), rest);
  return hn::RearrangeToOddPlusEven(some, rest);
}

// Weighted sums, kept apart for the two parts of the weights.
struct Sums {
  HWY_INLINE void add(V16 pairs, const WeightPair& weights) {
    low = hn::Add(low, products(pairs, weights.low));
    high = hn::Add(high, products(pairs, weights.high));
  }
  HWY_INLINE V32 total() const { return hn::Add(low, hn::ShiftLeft<WeightPair::kLowBits>(high)); }

  V32 low;
  V32 high;
};

HWY_INLINE Sums start_sums() { return {hn::Set(D32(), kHalf), hn::Zero(D32())}; }

// The whole parts of two vectors of sums, in alternate lanes.
HWY_INLINE V16 whole_parts(V32 even, V32 odd) {
  return hn::OddEven(hn::BitCast(D16(), hn::ShiftRight<kWeightBits - 16>(odd)),
                     hn::BitCast(D16(), hn::ShiftRight<kWeightBits>(even)));
}

// Along x each block works on a row of its own; the second row is `gap` bytes after the first.
HWY_INLINE V8 load_rows(const std::uint8_t* at, [[maybe_unused]] std::size_t gap) {
#if HWY_CAP_GE256
  return hn::Combine(D8(), hn::LoadU(Block(), at + gap), hn::LoadU(Block(), at));
#else
  return hn::LoadU(Block(), at);
#endif
}

HWY_INLINE void store_rows(V8 bytes, std::uint8_t* at, [[maybe_unused]] std::size_t gap) {
#if HWY_CAP_GE256
  hn::StoreU(hn::UpperHalf(Block(), bytes), Block(), at + gap);
  hn::StoreU(hn::LowerHalf(bytes), Block(), at);
#else
  hn::StoreU(bytes, Block(), at);
#endif
}

// Byte shuffles within a block, in which 128 gives zero. The first two widen RGB pixels 0 and 1, or
// 2 and 3, to R R G G B B; the third turns four Rs, four Gs and four Bs into pixels.
constexpr std::uint8_t Z = 128;
alignas(16) constexpr std::uint8_t kFirstPair[] = {0, Z, 3, Z, 1, Z, 4, Z, 2, Z, 5, Z, Z, Z, Z, Z};
alignas(16) constexpr std::uint8_t kSecondPair[] = {6, Z, 9,  Z, 7, Z, 10, Z,
                                                    8, Z, 11, Z, Z, Z, Z,  Z};
alignas(16) constexpr std::uint8_t kToPixels[] = {0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0};

HWY_INLINE V16 widen(V8 pixels, const std::uint8_t* shuffle) {
  return hn::BitCast(D16(), hn::TableLookupBytesOr0(pixels, hn::LoadDup128(D8(), shuffle)));
}

// R, G and B of one output pixel, in the first three lanes of each block.
HWY_INLINE V32 pixel_sum(const std::uint8_t* at, std::size_t gap, const WeightPair* weights,
                         int length) {
  Sums sums = start_sums();
  for (int i = 0; i < length; i += 4) {
    const V8 pixels = load_rows(at + row_bytes(i), gap);
    sums.add(widen(pixels, kFirstPair), weights[i / 2]);
    if (i + 2 < length) sums.add(widen(pixels, kSecondPair), weights[i / 2 + 1]);
  }
  return sums.total();
}

HWY_INLINE V16 clamp_to_byte(V16 values) {
  return hn::Min(hn::Max(values, hn::Zero(D16())), hn::Set(D16(), 255));
}

// kLength is the taps' length where it is worth unrolling for, and otherwise 0.
template <int kLength>
void rows_along_x(Strip input, const Taps& taps, std::uint8_t* out, std::size_t out_stride) {
  const std::ptrdiff_t length = kLength != 0 ? kLength : taps.length;
  const std::ptrdiff_t last = taps.size() - 1;
  const std::int32_t* const starts = taps.starts.data();
  const WeightPair* const weights = taps.weights.data();
  for (std::ptrdiff_t y = 0; y < input.rows; y += kBlocks) {
    const std::uint8_t* const row = input.pixels + y * input.stride;
    std::uint8_t* const out_row = out + y * out_stride;
    const bool paired = y + 1 < input.rows;
    const std::size_t gap = paired ? input.stride : 0;
    const std::size_t out_gap = paired ? out_stride : 0;
    const auto sum = [&](std::ptrdiff_t x) HWY_ATTR {
      return pixel_sum(row + row_bytes(starts[x]), gap, weights + x * (length / 2),
                       static_cast<int>(length));
    };
    const auto store = [&](std::ptrdiff_t x, V32 a, V32 b, V32 c, V32 d) HWY_ATTR {
      const V16 planes = hn::Or(clamp_to_byte(whole_parts(a, c)),
                                hn::ShiftLeft<8>(clamp_to_byte(whole_parts(b, d))));
      store_rows(hn::TableLookupBytes(hn::BitCast(D8(), planes), hn::LoadDup128(D8(), kToPixels)),
                 out_row + x * kChannels, out_gap);
    };
    std::ptrdiff_t x = 0;
    for (; x + 3 <= last; x += 4) store(x, sum(x), sum(x + 1), sum(x + 2), sum(x + 3));
    for (; x <= last; ++x) {
      const V32 single = sum(x);
      store(x, single, single, single, single);
    }
  }
}

void along_x(Strip input, const Taps& taps, std::uint8_t* out, std::size_t out_stride) {
  auto* const kernel = taps.length == 2   ? rows_along_x<2>
                       : taps.length == 4 ? rows_along_x<4>
                       : taps.length == 6 ? rows_along_x<6>
                                          : rows_along_x<0>;
  kernel(input, taps, out, out_stride);
}

template <int kLength>
void row_along_y(Strip input, const WeightPair* HWY_RESTRICT weights, std::size_t bytes,
                 std::uint8_t* HWY_RESTRICT out) {
  const hn::Rebind<std::uint8_t, D16> narrow;
  const hn::RebindToUnsigned<D32> words;
  const int length = kLength != 0 ? kLength : input.rows;
  for (std::size_t i = 0; i < bytes; i += hn::Lanes(narrow)) {
    Sums even = start_sums();
    Sums odd = even;
    for (int row = 0; row < length; row += 2) {
      const std::uint8_t* const at = input.pixels + row * input.stride + i;
      const V16 upper = hn::PromoteTo(D16(), hn::LoadU(narrow, at));
      const V16 lower = hn::PromoteTo(D16(), hn::LoadU(narrow, at + input.stride));
      const V16 upper_odds = hn::BitCast(D16(), hn::ShiftRight<16>(hn::BitCast(words, upper)));
      const V16 lower_evens = hn::BitCast(D16(), hn::ShiftLeft<16>(hn::BitCast(words, lower)));
      even.add(hn::OddEven(lower_evens, upper), weights[row / 2]);
      odd.add(hn::OddEven(lower, upper_odds), weights[row / 2]);
    }
    hn::StoreU(hn::DemoteTo(narrow, whole_parts(even.total(), odd.total())), narrow, out + i);
  }
}

void along_y(Strip input, const WeightPair* weights, std::size_t bytes, std::uint8_t* out) {
  // Runs are padded to the longest, and many are a pair shorter.
  const auto is_zero = [](const WeightPair& pair) {
    return pair.weight(0) == 0 && pair.weight(1) == 0;
  };
  if (input.rows > 2 && is_zero(weights[input.rows / 2 - 1])) input.rows -= 2;
  auto* const kernel = input.rows == 2   ? row_along_y<2>
                       : input.rows == 4 ? row_along_y<4>
                       : input.rows == 6 ? row_along_y<6>
                                         : row_along_y<0>;
  kernel(input, weights, bytes, out);
}

#endif

}  // namespace feedline::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline {

HWY_EXPORT(along_x);
HWY_EXPORT(along_y);

void resample_x(Strip input, const Taps& taps, std::uint8_t* out, std::size_t out_stride) {
  HWY_DYNAMIC_DISPATCH(along_x)(input, taps, out, out_stride);
}

void resample_y(Strip input, const WeightPair* weights, std::size_t bytes, std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(along_y)(input, weights, bytes, out);
}

}  // namespace feedline::pipeline
#endif
