#pragma once

#include <cstdint>
#include <optional>
#include <string>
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

// The values for which an array's uint8 levels stand. It travels as levels, and each is looked up
// on arrival or on the device. Element i is of channel i / channel_stride % 3.
struct TableLookup {
  static constexpr std::size_t kBytes = sizeof(std::uint32_t) * 3 * 256;

  DType dtype = DType::kFloat32;
  std::uint64_t channel_stride = 1;
  std::string table;  // Each channel's 256 values, as the bits of `dtype` in 32-bit words.
  FEEDLINE_FIELDS(dtype, channel_stride, table)
};

// A dense, row-major array at `offset` in a batch's memory.
struct TensorInfo {
  DType dtype = DType::kUint8;
  std::vector<std::int64_t> shape;
  std::uint64_t offset = 0;
  std::optional<TableLookup> lookup = {};
  FEEDLINE_FIELDS(dtype, shape, offset, lookup)

  // Saturates for a shape that is negative or overflows, so that it fits in no buffer.
  std::uint64_t bytes() const;
  // Whether it lies in such a buffer, and its lookup can be carried out.
  bool fits_in(std::uint64_t buffer_bytes) const;
};

}  // namespace feedline::protocol
