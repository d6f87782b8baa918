#pragma once

#include <array>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "feedline/batch.hpp"

// Transforms with the arguments, distributions and pixels of torchvision's on Pillow images. Each
// throws std::invalid_argument for a wrong argument.
namespace feedline::ops {

struct OpAccess;

class Op {
 private:
  friend struct OpAccess;
  struct Definition;

  explicit Op(std::shared_ptr<const Definition> definition) : definition_(std::move(definition)) {}

  std::shared_ptr<const Definition> definition_;
};

// One side, or {height, width}.
struct Size {
  Size(int side) : height(side) {}  // NOLINT(google-explicit-constructor)
  Size(int rows, int columns) : height(rows), width(columns) {}

  int height;
  std::optional<int> width;
};

enum class Interpolation : std::uint8_t { kBilinear, kBicubic };
enum class PaddingMode : std::uint8_t { kConstant, kEdge, kReflect, kSymmetric };

struct RandomCropOptions {
  std::vector<int> padding =
      {};  // {all}, {left and right, top and bottom} or {left, top, right, bottom}.
  bool pad_if_needed = false;
  std::array<int, 3> fill = {};
  PaddingMode padding_mode = PaddingMode::kConstant;
};

struct RandomResizedCropOptions {
  std::array<double, 2> scale = {0.08, 1.0};
  std::array<double, 2> ratio = {3.0 / 4.0, 4.0 / 3.0};
  Interpolation interpolation = Interpolation::kBilinear;
};

// With one side, it is the shorter one, and the aspect ratio is kept.
FEEDLINE_API Op Resize(Size size, Interpolation interpolation = Interpolation::kBilinear,
                       std::optional<int> max_size = {});
FEEDLINE_API Op CenterCrop(Size size);
FEEDLINE_API Op RandomCrop(Size size, const RandomCropOptions& options = {});
FEEDLINE_API Op RandomResizedCrop(Size size, const RandomResizedCropOptions& options = {});
FEEDLINE_API Op RandomHorizontalFlip(double p = 0.5);
FEEDLINE_API Op RandomVerticalFlip(double p = 0.5);

// (value / 255 - mean) / std, with one number or one a channel. It must be the last op.
FEEDLINE_API Op Normalize(const std::vector<double>& mean, const std::vector<double>& std,
                          DType dtype = DType::kFloat32);

}  // namespace feedline::ops
