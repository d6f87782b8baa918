#include "actors/protocol/tensor.hpp"

#include <array>
#include <limits>

namespace feedline::protocol {

std::uint64_t element_bytes(DType dtype) {
  constexpr std::array<std::uint64_t, static_cast<std::size_t>(DType::kLast) + 1> kBytes{1, 8, 4, 2,
                                                                                         2};
  return kBytes.at(static_cast<std::size_t>(dtype));
}

const char* dtype_name(DType dtype) {
  return std::array{"uint8", "int64", "float32", "float16", "bfloat16"}.at(
      static_cast<std::size_t>(dtype));
}

std::uint64_t TensorInfo::bytes() const {
  std::uint64_t total = element_bytes(dtype);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(total, extent, &total)) {
      return std::numeric_limits<std::uint64_t>::max();
    }
  }
  return total;
}

bool TensorInfo::fits_in(std::uint64_t buffer_bytes) const {
  if (lookup && (dtype != DType::kUint8 || lookup->dtype < DType::kFloat32 ||
                 lookup->table.size() != TableLookup::kBytes || lookup->channel_stride == 0 ||
                 lookup->channel_stride > bytes())) {
    return false;
  }
  return offset <= buffer_bytes && bytes() <= buffer_bytes - offset;
}

}  // namespace feedline::protocol
