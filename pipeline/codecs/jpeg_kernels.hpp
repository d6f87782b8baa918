#pragma once

#include <cstddef>
#include <cstdint>

// Quicker forms of two of libjpeg's steps, which give its bytes.
namespace feedline::pipeline {

// The others may be called only if this is true. They need AVX2.
bool has_jpeg_kernels();

// Dequantises two blocks, and writes their samples side by side from `column` of eight rows. It
// declines coefficients that no picture gives, since libjpeg's result then depends on how its own
// arithmetic overflows.
bool inverse_dct_of_two(const std::int16_t* left, const std::int16_t* right,
                        const std::uint16_t* quantisers, std::uint8_t* const* rows,
                        std::size_t column);

inline constexpr std::size_t kColourStep = 32;

// `width` is at least kColourStep. It touches nothing past the ends of the rows.
void ycc_to_rgb(const std::uint8_t* y, const std::uint8_t* cb, const std::uint8_t* cr,
                std::size_t width, std::uint8_t* rgb);

}  // namespace feedline::pipeline
