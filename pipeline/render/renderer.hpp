#pragma once

#include <cstddef>

#include "pipeline/codecs/decoder.hpp"
#include "pipeline/plan/plan.hpp"
#include "pipeline/render/pixel_format.hpp"
#include "pipeline/retouch/retoucher.hpp"

namespace feedline::pipeline {

// Carries out plans. It works back from the output to the window that matters, decodes only that,
// resamples each strip along x as it arrives, and writes each finished row straight to its place.
// The rows of a step with retouches are first gathered into a whole image.
class Renderer {
 public:
  // `image` has room for format.bytes(plan.size()).
  void render(Decoder& decoder, const Plan& plan, const PixelFormat& format, std::byte* image);

 private:
  Scratch strips_;
  Scratch narrowed_;  // A step's input after resampling along x.
  Scratch between_;   // The output of a step that is not the last.
  Scratch row_;
  Retoucher retoucher_;
};

// The part of the source that render() asks its decoder for.
Rect source_window(const Plan& plan);

// Throws std::runtime_error for a result past kMaxPixels.
void check_output_size(Size size);

}  // namespace feedline::pipeline
