#include "pipeline/retouch/retoucher.hpp"

#include <cstring>
#include <utility>

#include "actors/protocol/overloaded.hpp"
#include "pipeline/retouch/blur.hpp"
#include "pipeline/retouch/enhance.hpp"
#include "pipeline/retouch/hue.hpp"
#include "pipeline/retouch/noise.hpp"
#include "pipeline/retouch/tones.hpp"
#include "pipeline/retouch/warp.hpp"

namespace feedline::pipeline {
namespace {

void erase_levels(const Erase& erase, Planes image) {
  Noise noise(erase.noise_seed.value_or(0));
  const int width = erase.area.x.size();
  for (int channel = 0; channel < kChannels; ++channel) {
    for (int y = erase.area.y.begin; y < erase.area.y.end; ++y) {
      std::uint8_t* const row = image.row(channel, y) + erase.area.x.begin;
      if (erase.noise_seed) {
        noise.write(Noise::table(protocol::DType::kUint8), width, 1, row);
      } else {
        std::memset(row, static_cast<int>(erase.colour[channel]), width);
      }
    }
  }
}

}  // namespace

Planes Retoucher::start(Size size) {
  image_.size = size;
  image_.levels = current_.reserve(image_.bytes());
  return image_;
}

Planes Retoucher::apply(std::span<const Retouch> retouches) {
  const protocol::Overloaded carry_out{
      [&](const Enhance& change) { enhance(image_, change, work_); },
      [&](const ShiftHue& shift) { shift_hue(image_, shift.steps); },
      [&](const Grayscale& /*grayscale*/) { make_grey(image_); },
      [&](const Solarize& change) { solarize(image_, change.threshold); },
      [&](const Posterize& change) { posterize(image_, change.bits); },
      [&](const AutoContrast& /*auto_contrast*/) { stretch_contrast(image_); },
      [&](const Equalize& /*equalize*/) { equalize(image_); },
      [&](const Blur& change) { blur(image_, change, work_); },
      [&](const Erase& erase) { erase_levels(erase, image_); },
      [&](const Warp& change) {
        const Planes out{spare_.reserve(image_.bytes()), image_.size};
        warp(image_, change, work_, out);
        std::swap(current_, spare_);
        image_ = out;
      }};
  for (const Retouch& retouch : retouches) std::visit(carry_out, retouch);
  return image_;
}

}  // namespace feedline::pipeline
