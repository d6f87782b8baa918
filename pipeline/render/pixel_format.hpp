#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "pipeline/plan/native_job.hpp"
#include "pipeline/plan/value_table.hpp"

namespace feedline::pipeline {

// How finished RGB rows are stored in an image tensor.
struct PixelFormat {
  protocol::DType dtype() const { return values ? values->dtype : protocol::DType::kUint8; }
  std::uint64_t bytes(Size size) const {
    return size.pixels() * kChannels * element_bytes(dtype());
  }
  protocol::TensorInfo batch(std::int64_t images, Size size) const;

  // Writes nothing outside row `y` of `image`.
  void write_row(const std::uint8_t* rgb, int y, Size size, std::byte* image) const;

  Layout layout = Layout::kHwc;
  std::shared_ptr<const ValueTable> values = {};  // Null for uint8.
};

}  // namespace feedline::pipeline
