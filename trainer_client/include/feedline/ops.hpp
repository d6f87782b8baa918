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
  Op(std::string op_name, Numbers op_numbers, Words op_words, std::vector<Op> op_held);

  std::string name;
  Numbers numbers;
  Words words;
  std::vector<Op> held;  // The ops inside it, each followed by those inside that one.
};

// One side, or {height, width}.
struct Size {
  Size(int side) : height(side) {}  // NOLINT(google-explicit-constructor)
  Size(int rows, int columns) : height(rows), width(columns) {}

  int height;
  std::optional<int> width;
};

// Resizing is never kNearest.
enum class Interpolation : std::uint8_t { kBilinear, kBicubic, kNearest };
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

// Each is {low, high}, or one number: how far a factor may be from 1, or the hue's shift from 0.
struct ColorJitterOptions {
  std::vector<double> brightness = {};
  std::vector<double> contrast = {};
  std::vector<double> saturation = {};
  std::vector<double> hue = {};
};

struct AugmentOptions {
  int num_magnitude_bins = 31;
  Interpolation interpolation = Interpolation::kNearest;
  std::array<int, 3> fill = {};
};

struct RandomErasingOptions {
  std::array<double, 2> scale = {0.02, 0.33};
  std::array<double, 2> ratio = {0.3, 3.3};
  // One number or one a channel: in normalised units after Normalize, and a level before it.
  std::vector<double> value = {0};
  bool random_value = false;  // Standard normal noise in place of `value`.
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
  return {{"interpolation", name(interpolation, {"bilinear", "bicubic", "nearest"})}};
}

inline Op augment(std::string op_name, Op::Numbers own, const AugmentOptions& options) {
  own["num_magnitude_bins"].push_back(options.num_magnitude_bins);
  own["fill"] = numbers(options.fill);
  return {std::move(op_name), std::move(own), filter(options.interpolation)};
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

inline Op ColorJitter(const ColorJitterOptions& options) {
  return {"ColorJitter",
          {{"brightness", options.brightness},
           {"contrast", options.contrast},
           {"saturation", options.saturation},
           {"hue", options.hue}}};
}

inline Op ColorJitter(double brightness, double contrast = 0, double saturation = 0,
                      double hue = 0) {
  return ColorJitter(ColorJitterOptions{{brightness}, {contrast}, {saturation}, {hue}});
}

inline Op RandomGrayscale(double p = 0.1) { return {"RandomGrayscale", {{"p", {p}}}}; }

// Unlike an image's size, two sides are {width, height}. `sigma` is {value} or {low, high}.
inline Op GaussianBlur(Size kernel_size, const std::vector<double>& sigma = {0.1, 2.0}) {
  return {"GaussianBlur", {{"kernel_size", detail::sides(kernel_size)}, {"sigma", sigma}}};
}

// Inverts the levels from `threshold` up. Levels run from 0 to 255.
inline Op RandomSolarize(double threshold, double p = 0.5) {
  return {"RandomSolarize", {{"threshold", {threshold}}, {"p", {p}}}};
}

inline Op RandAugment(int num_ops = 2, int magnitude = 9, const AugmentOptions& options = {}) {
  return detail::augment("RandAugment",
                         {{"num_ops", {static_cast<double>(num_ops)}},
                          {"magnitude", {static_cast<double>(magnitude)}}},
                         options);
}

inline Op TrivialAugmentWide(const AugmentOptions& options = {}) {
  return detail::augment("TrivialAugmentWide", {}, options);
}

// Does all of `transforms`, or none. They are any ops but Normalize.
inline Op RandomApply(const std::vector<Op>& transforms, double p = 0.5) {
  std::vector<Op> held;
  for (const Op& op : transforms) {
    held.push_back(op);
    held.back().held.clear();
    held.insert(held.end(), op.held.begin(), op.held.end());
  }
  return {"RandomApply", {{"count", {static_cast<double>(held.size())}}, {"p", {p}}}, {}, held};
}

inline Op RandomErasing(double p = 0.5, const RandomErasingOptions& options = {}) {
  return {"RandomErasing",
          {{"p", {p}},
           {"scale", detail::numbers(options.scale)},
           {"ratio", detail::numbers(options.ratio)},
           {"value", options.value}},
          options.random_value ? Op::Words{{"value", "random"}} : Op::Words{}};
}

// (value / 255 - mean) / std, with one number or one a channel. Only RandomErasing may follow it.
inline Op Normalize(const std::vector<double>& mean, const std::vector<double>& std,
                    DType dtype = DType::kFloat32) {
  const auto type = detail::name(dtype, {"uint8", "int64", "float32", "float16", "bfloat16"});
  return {"Normalize", {{"mean", mean}, {"std", std}}, {{"dtype", type}}};
}

}  // namespace feedline::ops
