#pragma once

#include <span>

#include "pipeline/codecs/scratch.hpp"
#include "pipeline/plan/retouch.hpp"
#include "pipeline/retouch/planes.hpp"

namespace feedline::pipeline {

// Carries out retouches, and owns the memory for them. The planes that it gives last until its
// next call.
class Retoucher {
 public:
  // Room for an image, which the caller fills before apply().
  Planes start(Size size);
  Planes apply(std::span<const Retouch> retouches);

 private:
  Scratch current_;
  Scratch spare_;  // For a retouch that cannot work in place.
  Scratch work_;
  Planes image_;
};

}  // namespace feedline::pipeline
