#pragma once

#include "pipeline/codecs/scratch.hpp"
#include "pipeline/plan/retouch.hpp"
#include "pipeline/retouch/planes.hpp"

namespace feedline::pipeline {

// Gives the bytes of Pillow's affine transform. `out` is as large as `image`.
void warp(Planes image, const Warp& warp, Scratch& scratch, Planes out);

}  // namespace feedline::pipeline
