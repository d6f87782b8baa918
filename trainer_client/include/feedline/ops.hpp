#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "feedline/batch.hpp"

// Transforms with the arguments, distributions and pixels of torchvision's on Pillow images. Each
// throws std::invalid_argument for a wrong argument.
namespace feedline::ops {

// Made by the functions below. Its members may change in any release.
struct FEEDLINE_API Op {
  using Numbers = std::map<std::string, std::vector<double>>;
  using Words = std::map<std::string, std::string>;

  Op(std::string op_name, Numbers op_numbers, Words op_words = {});

  std::string name;
  Numbers numbers;
  Words words;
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

namespace detail {

template <class Range>
std::vector<double> numbers(const Range& values) {
  return {values.begin(), values.end()};
}

inline std::vector<double> sides(Size size) {
  return numbers(size.width ? std::vector{size.height, *size.width} : std::vector{size.height});
}

template <class Enum>
std::string name(Enum value, const std::vector<std::string>& names) {
  return names.at(static_cast<std::size_t>(value));
}

inline Op::Words filter(Interpolation interpolation) {
  return {{"interpolation", name(interpolation, {"bilinear", "bicubic"})}};
}

}  // namespace detail

// With one side, it is the shorter one, and the aspect ratio is kept.
inline Op Resize(Size size, Interpolation interpolation = Interpolation::kBilinear,
                 std::optional<int> max_size = {}) {
  Op::Numbers numbers{{"size", detail::sides(size)}};
  if (max_size) numbers["max_size"].push_back(*max_size);
  return {"Resize", numbers, detail::filter(interpolation)};
}

inline Op CenterCrop(Size size) { return {"CenterCrop", {{"size", detail::sides(size)}}}; }

inline Op RandomCrop(Size size, const RandomCropOptions& options = {}) {
  return {"RandomCrop",
          {{"size", detail::sides(size)},
           {"padding", detail::numbers(options.padding)},
           {"pad_if_needed", {options.pad_if_needed ? 1.0 : 0.0}},
           {"fill", detail::numbers(options.fill)}},
          {{"padding_mode",
            detail::name(options.padding_mode, {"constant", "edge", "reflect", "symmetric"})}}};
}

inline Op RandomResizedCrop(Size size, const RandomResizedCropOptions& options = {}) {
  return {"RandomResizedCrop",
          {{"size", detail::sides(size)},
           {"scale", detail::numbers(options.scale)},
           {"ratio", detail::numbers(options.ratio)}},
          detail::filter(options.interpolation)};
}

inline Op RandomHorizontalFlip(double p = 0.5) { return {"RandomHorizontalFlip", {{"p", {p}}}}; }

inline Op RandomVerticalFlip(double p = 0.5) { return {"RandomVerticalFlip", {{"p", {p}}}}; }

// (value / 255 - mean) / std, with one number or one a channel. It must be the last op.
inline Op Normalize(const std::vector<double>& mean, const std::vector<double>& std,
                    DType dtype = DType::kFloat32) {
  const auto type = detail::name(dtype, {"uint8", "int64", "float32", "float16", "bfloat16"});
  return {"Normalize", {{"mean", mean}, {"std", std}}, {{"dtype", type}}};
}

}  // namespace feedline::ops
