#include "pipeline/codecs/jpeg_kernels.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace feedline::pipeline {

#ifdef __x86_64__

// These depend on the order in which x86 packs lanes, which Highway does not promise.
// NOLINTBEGIN(portability-simd-intrinsics)
#define FEEDLINE_AVX2 [[gnu::target("avx2"), gnu::always_inline]] inline

namespace {

// Each half of a vector works alone, on a block or on pixels of its own.
using Vector = __m256i;

FEEDLINE_AVX2 __m128i load(const void* at) {
  return _mm_loadu_si128(static_cast<const __m128i*>(at));
}
FEEDLINE_AVX2 void store(void* at, __m128i half) {
  _mm_storeu_si128(static_cast<__m128i*>(at), half);
}
FEEDLINE_AVX2 Vector twice(__m128i half) { return _mm256_set_m128i(half, half); }
FEEDLINE_AVX2 Vector add(Vector a, Vector b) { return _mm256_add_epi32(a, b); }
FEEDLINE_AVX2 Vector subtract(Vector a, Vector b) { return _mm256_sub_epi32(a, b); }

// Each lane holds two 16-bit values. This gives a times the first plus b times the second.
FEEDLINE_AVX2 Vector weigh(Vector pairs, std::int16_t a, std::int16_t b) {
  return _mm256_madd_epi16(pairs, _mm256_set1_epi32(b * 65536 + static_cast<std::uint16_t>(a)));
}

// libjpeg's "slow" inverse DCT rounds only at the end of each pass, so a pass is a product with
// this matrix. Output n takes kBasis[n][k] of coefficient k. Output 7 - n takes the same of the
// even coefficients, and the negative of the odd ones. The entries are sums of libjpeg's rounded
// constants, which is why some differ by one.
constexpr std::array<std::array<std::int16_t, 8>, 4> kBasis{{
    {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
    {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
    {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
    {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
}};
constexpr int kColumnShift = 11;
constexpr int kRowShift = 18;

// Between the passes a picture's values are about 4,096 at most. Below this, nothing overflows.
constexpr int kSafeMagnitude = 8192;

struct Eight {
  Vector at[8];
};

template <bool kRightHalf>
FEEDLINE_AVX2 Vector interleave(Vector a, Vector b) {
  return kRightHalf ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
}

// Four of each block's columns, in 32 bits.
template <bool kRightHalf>
FEEDLINE_AVX2 Eight down_columns(const Eight& in) {
  const Vector rows04 = interleave<kRightHalf>(in.at[0], in.at[4]);
  const Vector rows26 = interleave<kRightHalf>(in.at[2], in.at[6]);
  const Vector rows13 = interleave<kRightHalf>(in.at[1], in.at[3]);
  const Vector rows57 = interleave<kRightHalf>(in.at[5], in.at[7]);
  const Vector rounding = _mm256_set1_epi32(1 << (kColumnShift - 1));
  Eight out;
#pragma GCC unroll 4
  for (int n = 0; n < 4; ++n) {
    const auto& shared = kBasis[std::min(n, 3 - n)];  // Outputs n and 3 - n share these products.
    const Vector base = add(weigh(rows04, shared[0], shared[4]), rounding);
    const Vector turn = weigh(rows26, shared[2], shared[6]);
    const Vector even = n < 2 ? add(base, turn) : subtract(base, turn);
    const Vector odd =
        add(weigh(rows13, kBasis[n][1], kBasis[n][3]), weigh(rows57, kBasis[n][5], kBasis[n][7]));
    out.at[n] = _mm256_srai_epi32(add(even, odd), kColumnShift);
    out.at[7 - n] = _mm256_srai_epi32(subtract(even, odd), kColumnShift);
  }
  return out;
}

// What two of a row's values add to its first four outputs.
template <int kA, int kB>
FEEDLINE_AVX2 Vector share_of(Vector row) {
  constexpr int kBytes = (2 * kA * 0x0101 + 0x0100) | (2 * kB * 0x0101 + 0x0100) << 16;
  const __m128i weights =
      _mm_setr_epi16(kBasis[0][kA], kBasis[0][kB], kBasis[1][kA], kBasis[1][kB], kBasis[2][kA],
                     kBasis[2][kB], kBasis[3][kA], kBasis[3][kB]);
  return _mm256_madd_epi16(_mm256_shuffle_epi8(row, _mm256_set1_epi32(kBytes)), twice(weights));
}

// Outputs 0, 1, 2, 3, 7, 6, 5 and 4, about a level of 128.
template <bool kHasRightHalf>
FEEDLINE_AVX2 Vector along_row(Vector row) {
  Vector even = add(share_of<0, 2>(row), _mm256_set1_epi32((2 * 128 + 1) << (kRowShift - 1)));
  Vector odd = share_of<1, 3>(row);
  if constexpr (kHasRightHalf) {
    even = add(even, share_of<4, 6>(row));
    odd = add(odd, share_of<5, 7>(row));
  }
  return _mm256_packs_epi32(_mm256_srai_epi32(add(even, odd), kRowShift),
                            _mm256_srai_epi32(subtract(even, odd), kRowShift));
}

template <bool kHasRightHalf>
FEEDLINE_AVX2 bool transform(const Eight& coefficients, std::uint8_t* const* rows,
                             std::size_t column) {
  Eight between = down_columns<false>(coefficients);
  const Eight right = kHasRightHalf ? down_columns<true>(coefficients) : Eight{};
  Vector magnitudes = _mm256_setzero_si256();
#pragma GCC unroll 8
  for (int y = 0; y < 8; ++y) {
    between.at[y] = _mm256_packs_epi32(between.at[y], right.at[y]);
    magnitudes |= _mm256_abs_epi16(between.at[y]);
  }
  if (_mm256_testz_si256(magnitudes, _mm256_set1_epi16(-kSafeMagnitude)) == 0) return false;

  const Vector order = twice(_mm_setr_epi8(0, 1, 2, 3, 7, 6, 5, 4, 8, 9, 10, 11, 15, 14, 13, 12));
#pragma GCC unroll 4
  for (int y = 0; y < 8; y += 2) {
    const Vector samples =
        _mm256_shuffle_epi8(_mm256_packus_epi16(along_row<kHasRightHalf>(between.at[y]),
                                                along_row<kHasRightHalf>(between.at[y + 1])),
                            order);
    const __m128i of_left = _mm256_castsi256_si128(samples);
    const __m128i of_right = _mm256_extracti128_si256(samples, 1);
    store(rows[y] + column, _mm_unpacklo_epi64(of_left, of_right));
    store(rows[y + 1] + column, _mm_unpackhi_epi64(of_left, of_right));
  }
  return true;
}

struct Planes {
  Vector at[3];
};

// JFIF's formulas, with libjpeg's constants of 16 bits and its rounding. Whole multiples are taken
// out so that the rest fit, and the 15-bit ones round alike for every level.
template <bool kRightHalf>
FEEDLINE_AVX2 Planes convert(const Planes& ycc) {
  const Vector zero = _mm256_setzero_si256();
  Planes wide;
  for (int c = 0; c < 3; ++c) {
    wide.at[c] =
        kRightHalf ? _mm256_unpackhi_epi8(ycc.at[c], zero) : _mm256_unpacklo_epi8(ycc.at[c], zero);
  }
  const Vector y = wide.at[0];
  const Vector cb = _mm256_sub_epi16(wide.at[1], _mm256_set1_epi16(128));
  const Vector cr = _mm256_sub_epi16(wide.at[2], _mm256_set1_epi16(128));
  const Vector half = _mm256_set1_epi32(1 << 15);
  const Vector green = _mm256_packs_epi32(
      _mm256_srai_epi32(add(weigh(interleave<false>(cb, cr), -22554, 18734), half), 16),
      _mm256_srai_epi32(add(weigh(interleave<true>(cb, cr), -22554, 18734), half), 16));
  return {
      {_mm256_add_epi16(_mm256_add_epi16(y, cr), _mm256_mulhrs_epi16(cr, _mm256_set1_epi16(13172))),
       _mm256_add_epi16(_mm256_sub_epi16(y, cr), green),
       _mm256_add_epi16(_mm256_add_epi16(y, cb),
                        _mm256_mulhrs_epi16(cb, _mm256_set1_epi16(25297)))}};
}

// For each third of 16 packed pixels and each channel, the shuffle that puts its bytes in place.
constexpr auto kToPixels = [] {
  std::array<std::array<std::array<std::uint8_t, 16>, 3>, 3> shuffles{};
  for (int byte = 0; byte < 48; ++byte) {
    for (int c = 0; c < 3; ++c) shuffles[byte / 16][c][byte % 16] = byte % 3 == c ? byte / 3 : 128;
  }
  return shuffles;
}();

FEEDLINE_AVX2 void convert_step(const std::uint8_t* y, const std::uint8_t* cb,
                                const std::uint8_t* cr, std::uint8_t* rgb) {
  const Planes ycc{{_mm256_loadu_si256(reinterpret_cast<const Vector*>(y)),
                    _mm256_loadu_si256(reinterpret_cast<const Vector*>(cb)),
                    _mm256_loadu_si256(reinterpret_cast<const Vector*>(cr))}};
  const Planes left = convert<false>(ycc);
  const Planes right = convert<true>(ycc);
#pragma GCC unroll 3
  for (std::size_t third = 0; third < 3; ++third) {
    Vector bytes = _mm256_setzero_si256();
#pragma GCC unroll 3
    for (std::size_t c = 0; c < 3; ++c) {
      bytes |= _mm256_shuffle_epi8(_mm256_packus_epi16(left.at[c], right.at[c]),
                                   twice(load(kToPixels[third][c].data())));
    }
    store(rgb + 16 * third, _mm256_castsi256_si128(bytes));
    store(rgb + 16 * third + 48, _mm256_extracti128_si256(bytes, 1));
  }
}

[[gnu::target("avx2")]] bool transform_two(const std::int16_t* left, const std::int16_t* right,
                                           const std::uint16_t* quantisers,
                                           std::uint8_t* const* rows, std::size_t column) {
  Eight coefficients;
  Vector any = _mm256_setzero_si256();
#pragma GCC unroll 8
  for (std::size_t y = 0; y < 8; ++y) {
    const Vector row = _mm256_set_m128i(load(right + 8 * y), load(left + 8 * y));
    any |= row;
    coefficients.at[y] =
        _mm256_mullo_epi16(row, _mm256_broadcastsi128_si256(load(quantisers + 8 * y)));
  }
  // Smooth blocks, such as most of chroma, have nothing in their last four columns.
  if (_mm256_testz_si256(any, _mm256_setr_epi64x(0, -1, 0, -1)) != 0)
    return transform<false>(coefficients, rows, column);
  return transform<true>(coefficients, rows, column);
}

// The last step overlaps the one before.
[[gnu::target("avx2")]] void convert_row(const std::uint8_t* y, const std::uint8_t* cb,
                                         const std::uint8_t* cr, std::size_t width,
                                         std::uint8_t* rgb) {
  for (std::size_t next = 0; next < width; next += kColourStep) {
    const std::size_t x = std::min(next, width - kColourStep);
    convert_step(y + x, cb + x, cr + x, rgb + 3 * x);
  }
}

}  // namespace
// NOLINTEND(portability-simd-intrinsics)

bool has_jpeg_kernels() { return __builtin_cpu_supports("avx2") != 0; }

bool inverse_dct_of_two(const std::int16_t* left, const std::int16_t* right,
                        const std::uint16_t* quantisers, std::uint8_t* const* rows,
                        std::size_t column) {
  return transform_two(left, right, quantisers, rows, column);
}

void ycc_to_rgb(const std::uint8_t* y, const std::uint8_t* cb, const std::uint8_t* cr,
                std::size_t width, std::uint8_t* rgb) {
  convert_row(y, cb, cr, width, rgb);
}

#else

bool has_jpeg_kernels() { return false; }

bool inverse_dct_of_two(const std::int16_t* /*left*/, const std::int16_t* /*right*/,
                        const std::uint16_t* /*quantisers*/, std::uint8_t* const* /*rows*/,
                        std::size_t /*column*/) {
  std::abort();
}

void ycc_to_rgb(const std::uint8_t* /*y*/, const std::uint8_t* /*cb*/, const std::uint8_t* /*cr*/,
                std::size_t /*width*/, std::uint8_t* /*rgb*/) {
  std::abort();
}

#endif

}  // namespace feedline::pipeline
