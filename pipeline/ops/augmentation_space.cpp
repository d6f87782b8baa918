#include "pipeline/ops/augmentation_space.hpp"

#include <cmath>
#include <numbers>

// The bytes must equal torchvision's, so the precision and order of each operation here matter.
namespace feedline::pipeline {
namespace {

enum class Operation : std::uint8_t {
  kIdentity,
  kShearX,
  kShearY,
  kShiftX,
  kShiftY,
  kRotate,
  kBrightness,
  kSaturation,
  kContrast,
  kSharpness,
  kPosterize,
  kSolarize,
  kAutoContrast,
  kEqualize,
};
constexpr int kOperations = static_cast<int>(Operation::kEqualize) + 1;

using Matrix = decltype(Warp::matrix);

constexpr double kRadiansPerDegree = std::numbers::pi / 180;

// torchvision passes the slope of a shear on in degrees.
double angle_of(double slope) {
  return std::atan(slope) * (180 / std::numbers::pi) * kRadiansPerDegree;
}

// As Python's round(value, 15), which goes by the exact product.
double to_15_decimals(double value) {
  const double scaled = value * 1e15;
  const double lost = std::fma(value, 1e15, -scaled);
  const bool seems_half = scaled - std::floor(scaled) == 0.5 && lost != 0;
  return (seems_half ? scaled + std::copysign(0.5, lost) : std::nearbyint(scaled)) / 1e15;
}

// Anticlockwise about the middle. Rounding makes quarter turns exact.
Matrix rotation(double degrees, Size size) {
  const double angle = -(degrees < 0 ? degrees + 360 : degrees) * kRadiansPerDegree;
  const double cosine = to_15_decimals(std::cos(angle));
  const double sine = to_15_decimals(std::sin(angle));
  const double x = size.width / 2.0;
  const double y = size.height / 2.0;
  return {cosine, sine, cosine * -x + sine * -y + x, -sine, cosine, sine * x + cosine * -y + y};
}

}  // namespace

AugmentationSpace::AugmentationSpace(const Arguments& arguments, const Limits& limits)
    : limits_(limits),
      bins_(arguments.integers("num_magnitude_bins", {1}, 2).front()),
      sampling_(static_cast<Warp::Sampling>(
          arguments.choice("interpolation", {"nearest", "bilinear", "bicubic"}))),
      fill_(arguments.fill()) {}

// As torch.linspace: in float32, from the nearer end, and with one rounding.
double AugmentationSpace::magnitude(double first, double last, int bin) const {
  const auto low = static_cast<float>(first);
  const auto high = static_cast<float>(last);
  const double step = (high - low) / static_cast<float>(bins_ - 1);
  return static_cast<float>(bin < bins_ / 2 ? low + step * bin : high - step * (bins_ - 1 - bin));
}

void AugmentationSpace::apply_one(Plan& plan, Random& random, int bin) const {
  const auto operation = static_cast<Operation>(random.below(kOperations));
  const double sign = random.chance(0.5) ? -1 : 1;
  const auto up_to = [&](double limit) { return sign * magnitude(0, limit, bin); };
  const auto warp = [&](const Matrix& matrix, Warp::Sampling sampling) {
    if (matrix != Warp().matrix) plan.retouch(Warp{matrix, sampling, fill_});
  };
  // It is by whole pixels, so every sampling gives the nearest pixel.
  const auto shift = [&](int side) {
    return -std::trunc(up_to(limits_.shift_pixels + limits_.shift_share * side));
  };
  const auto enhance = [&](Enhance::Quality quality) {
    plan.retouch(Enhance{quality, static_cast<float>(1 + up_to(limits_.enhancement))});
  };

  switch (operation) {
    case Operation::kIdentity:
      return;
    case Operation::kShearX:
      return warp({1, std::tan(angle_of(up_to(limits_.shear))), 0, 0, 1, 0}, sampling_);
    case Operation::kShearY: {
      const double angle = angle_of(up_to(limits_.shear));
      return warp({1, 0, 0, std::sin(angle) / std::cos(angle), 1, 0}, sampling_);
    }
    case Operation::kShiftX:
      return warp({1, 0, shift(plan.size().width), 0, 1, 0}, Warp::Sampling::kNearest);
    case Operation::kShiftY:
      return warp({1, 0, 0, 0, 1, shift(plan.size().height)}, Warp::Sampling::kNearest);
    case Operation::kRotate:
      return warp(rotation(up_to(limits_.degrees), plan.size()), sampling_);
    case Operation::kBrightness:
      return enhance(Enhance::Quality::kBrightness);
    case Operation::kSaturation:
      return enhance(Enhance::Quality::kSaturation);
    case Operation::kContrast:
      return enhance(Enhance::Quality::kContrast);
    case Operation::kSharpness:
      return enhance(Enhance::Quality::kSharpness);
    case Operation::kPosterize: {
      const auto bins_per_bit = static_cast<float>((bins_ - 1.0) / limits_.bits_dropped);
      const float dropped = std::nearbyint(static_cast<float>(bin) / bins_per_bit);
      return plan.retouch(Posterize{8 - static_cast<int>(dropped)});
    }
    case Operation::kSolarize:
      return plan.retouch(Solarize{static_cast<int>(std::ceil(magnitude(255, 0, bin)))});
    case Operation::kAutoContrast:
      return plan.retouch(AutoContrast{});
    case Operation::kEqualize:
      return plan.retouch(Equalize{});
  }
}

}  // namespace feedline::pipeline
