#pragma once

#include "pipeline/codecs/scratch.hpp"
#include "pipeline/plan/retouch.hpp"
#include "pipeline/retouch/planes.hpp"

namespace feedline::pipeline {

// In place. A kernel that is wider than the image meets it reflected again and again.
void blur(Planes image, const Blur& blur, Scratch& scratch);

}  // namespace feedline::pipeline
