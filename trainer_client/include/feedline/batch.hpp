#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "feedline/error.hpp"

struct DLManagedTensor;

namespace feedline {

enum class DType : std::uint8_t { kUint8, kInt64, kFloat32, kFloat16, kBfloat16 };

// A dense, row-major array, aligned to 256 bytes. Copies share its memory, which is yours to read
// and write for as long as any of them lives, even after the loader has gone.
class FEEDLINE_API Tensor {
 public:
  void* data() const { return data_.get(); }
  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::size_t size_bytes() const;

  // The CUDA device that holds it; empty for host memory.
  std::optional<int> cuda_device() const { return cuda_device_; }

  // One more owner of the memory, until its deleter is called.
  DLManagedTensor* to_dlpack() const;

 private:
  friend class Loader;

  std::shared_ptr<void> data_;
  DType dtype_ = DType::kUint8;
  std::vector<std::int64_t> shape_;
  std::optional<int> cuda_device_;
};

struct Batch {
  Tensor images;  // (samples, height, width, 3), or (samples, 3, height, width) for Layout::kCHW.
  Tensor labels;  // (samples), int64.
};

}  // namespace feedline
