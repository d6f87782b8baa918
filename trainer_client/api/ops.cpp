#include "feedline/ops.hpp"

#include "trainer_client/api/definitions.hpp"

namespace feedline::ops {
namespace {

template <class Range>
std::vector<double> numbers(const Range& values) {
  return {values.begin(), values.end()};
}

std::vector<double> sides(Size size) {
  return numbers(size.width ? std::vector{size.height, *size.width} : std::vector{size.height});
}

template <class Enum>
std::string name(Enum value, std::initializer_list<const char*> names) {
  return std::vector(names).at(static_cast<std::size_t>(value));
}

std::string name(Interpolation interpolation) {
  return name(interpolation, {"bilinear", "bicubic"});
}

}  // namespace

Op OpAccess::make(pipeline::OpSpec spec) {
  [[maybe_unused]] const pipeline::Recipe checked({spec});
  return Op(std::make_shared<Op::Definition>(Op::Definition{std::move(spec)}));
}

Op Resize(Size size, Interpolation interpolation, std::optional<int> max_size) {
  pipeline::OpSpec spec{
      "Resize", {{"size", sides(size)}}, {{"interpolation", name(interpolation)}}};
  if (max_size) spec.numbers["max_size"].push_back(*max_size);
  return OpAccess::make(std::move(spec));
}

Op CenterCrop(Size size) { return OpAccess::make({"CenterCrop", {{"size", sides(size)}}}); }

Op RandomCrop(Size size, const RandomCropOptions& options) {
  return OpAccess::make({"RandomCrop",
                         {{"size", sides(size)},
                          {"padding", numbers(options.padding)},
                          {"pad_if_needed", {options.pad_if_needed ? 1.0 : 0.0}},
                          {"fill", numbers(options.fill)}},
                         {{"padding_mode", name(options.padding_mode,
                                                {"constant", "edge", "reflect", "symmetric"})}}});
}

Op RandomResizedCrop(Size size, const RandomResizedCropOptions& options) {
  return OpAccess::make({"RandomResizedCrop",
                         {{"size", sides(size)},
                          {"scale", numbers(options.scale)},
                          {"ratio", numbers(options.ratio)}},
                         {{"interpolation", name(options.interpolation)}}});
}

Op RandomHorizontalFlip(double p) { return OpAccess::make({"RandomHorizontalFlip", {{"p", {p}}}}); }

Op RandomVerticalFlip(double p) { return OpAccess::make({"RandomVerticalFlip", {{"p", {p}}}}); }

Op Normalize(const std::vector<double>& mean, const std::vector<double>& std, DType dtype) {
  return OpAccess::make({"Normalize",
                         {{"mean", mean}, {"std", std}},
                         {{"dtype", protocol::dtype_name(static_cast<protocol::DType>(dtype))}}});
}

}  // namespace feedline::ops
