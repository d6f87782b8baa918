#pragma once

#include "pipeline/render/sample_decoder.hpp"

namespace feedline::pipeline {

// Where each output of a batch lies in its slot. Numbers come first, and images follow.
class SlotLayout {
 public:
  // There is a size for each view.
  SlotLayout(const std::vector<Output>& outputs, const std::vector<SampleDecoder::View>& views,
             const std::vector<Size>& sizes, std::uint64_t rows);

  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t row_bytes(std::size_t output) const { return row_bytes_[output]; }
  std::uint64_t offset(std::size_t output, std::uint64_t row) const {
    return tensors_[output].offset + row * row_bytes_[output];
  }

  // For each output, its first `rows`.
  std::vector<protocol::TensorInfo> tensors(std::uint64_t rows) const;

 private:
  std::vector<protocol::TensorInfo> tensors_;
  std::vector<std::uint64_t> row_bytes_;
  std::uint64_t bytes_ = 0;
};

}  // namespace feedline::pipeline
