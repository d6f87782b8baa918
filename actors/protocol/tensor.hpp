#pragma once

#include <cstdint>
#include <vector>

#include "actors/protocol/fields.hpp"

namespace feedline::protocol {

enum class DType : std::uint8_t {
  kUint8,
  kInt64,
  kFloat32,
  kFloat16,
  kBfloat16,
  kLast = kBfloat16
};

std::uint64_t element_bytes(DType dtype);
const char* dtype_name(DType dtype);  // As NumPy and torch have it.

// Every tensor starts on this boundary: JAX copies anything aligned to less than 64 bytes.
inline constexpr std::uint64_t kTensorAlignment = 256;

constexpr std::uint64_t aligned(std::uint64_t offset) {
  return (offset + kTensorAlignment - 1) / kTensorAlignment * kTensorAlignment;
}

// A dense, row-major array at `offset` in a batch's memory.
struct TensorInfo {
  DType dtype = DType::kUint8;
  std::vector<std::int64_t> shape;
  std::uint64_t offset = 0;
  FEEDLINE_FIELDS(dtype, shape, offset)

  // Saturates for a shape that is negative or overflows, so that it fits in no buffer.
  std::uint64_t bytes() const;
  bool fits_in(std::uint64_t buffer_bytes) const;
};

}  // namespace feedline::protocol
