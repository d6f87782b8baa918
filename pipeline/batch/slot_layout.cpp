#include "pipeline/batch/slot_layout.hpp"

namespace feedline::pipeline {
namespace {

using namespace protocol;

TensorInfo one_image(const SampleDecoder::View& view, Size size) {
  TensorInfo image = view.format.batch(1, size);
  if (view.is_looked_up) {
    const auto values = view.recipe.values();
    const std::uint64_t stride = view.format.layout == Layout::kChw ? size.pixels() : 1;
    const auto* const table = reinterpret_cast<const char*>(values->bits.data());
    image.lookup = {values->dtype, stride, {table, TableLookup::kBytes}};
  }
  return image;
}

}  // namespace

SlotLayout::SlotLayout(const std::vector<Output>& outputs,
                       const std::vector<SampleDecoder::View>& views,
                       const std::vector<Size>& sizes, std::uint64_t rows) {
  std::size_t view = 0;
  for (const Output& output : outputs) {
    if (output.kind == Output::Kind::kImage) {
      tensors_.push_back(one_image(views[view], sizes[view]));
      ++view;
    } else {
      tensors_.push_back(
          {output.kind == Output::Kind::kInt ? DType::kInt64 : DType::kFloat32, {1}});
    }
    row_bytes_.push_back(tensors_.back().bytes());
  }
  for (const bool are_images : {false, true}) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if ((outputs[i].kind == Output::Kind::kImage) != are_images) continue;
      tensors_[i].offset = aligned(bytes_);
      bytes_ = offset(i, rows);
    }
  }
}

std::vector<TensorInfo> SlotLayout::tensors(std::uint64_t rows) const {
  std::vector<TensorInfo> tensors = tensors_;
  for (TensorInfo& tensor : tensors) tensor.shape.front() = static_cast<std::int64_t>(rows);
  return tensors;
}

}  // namespace feedline::pipeline
