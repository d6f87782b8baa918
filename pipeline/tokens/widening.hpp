#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline::pipeline::tokens {

struct TokenType {
  std::size_t bytes;  // 1, 2, 4 or 8.
  bool is_signed;
  bool is_big_endian;
};

// Puts big-endian tokens in this machine's order, which widen() expects.
void swap_bytes(std::byte* tokens, std::size_t count, std::size_t bytes);

// With `is_streamed` it writes past the caches, and end_streaming() must follow before another
// thread reads.
void widen(const std::byte* tokens, std::size_t count, TokenType type, std::int64_t* out,
           bool is_streamed);
void end_streaming();

// Sets marks[n] wherever tokens[n] is `wanted`, and leaves the others.
void mark_equal(const std::int64_t* tokens, std::size_t count, std::int64_t wanted, bool* marks);

}  // namespace feedline::pipeline::tokens
