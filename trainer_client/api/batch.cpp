#include "feedline/batch.hpp"

#include <dlpack/dlpack.h>

#include <array>
#include <functional>
#include <numeric>

#include "actors/protocol/tensor.hpp"

namespace feedline {

// The public enum is a copy of the protocol's, so that public headers need none of the others.
static_assert(static_cast<int>(DType::kBfloat16) == static_cast<int>(protocol::DType::kBfloat16));

std::size_t Tensor::size_bytes() const {
  return protocol::TensorInfo{static_cast<protocol::DType>(dtype_), shape_}.bytes();
}

DLManagedTensor* Tensor::to_dlpack() const {
  constexpr auto kTypes = std::to_array<DLDataType>(
      {{kDLUInt, 8, 1}, {kDLInt, 64, 1}, {kDLFloat, 32, 1}, {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}});
  struct Export {
    Tensor owner;
    std::vector<std::int64_t> strides;  // DLPack has required them since 1.2.
    DLManagedTensor managed;
  };
  auto* const exported = new Export{*this, shape_, {}};
  std::exclusive_scan(shape_.rbegin(), shape_.rend(), exported->strides.rbegin(), std::int64_t{1},
                      std::multiplies());
  DLTensor& tensor = exported->managed.dl_tensor;
  tensor.data = data();
  tensor.device = {cuda_device_ ? kDLCUDA : kDLCPU, cuda_device_.value_or(0)};
  tensor.ndim = static_cast<int>(shape_.size());
  tensor.dtype = kTypes.at(static_cast<std::size_t>(dtype_));
  tensor.shape = exported->owner.shape_.data();
  tensor.strides = exported->strides.data();
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Export*>(self->manager_ctx);
  };
  return &exported->managed;
}

}  // namespace feedline
