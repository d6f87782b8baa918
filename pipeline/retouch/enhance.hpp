#pragma once

#include "pipeline/codecs/scratch.hpp"
#include "pipeline/plan/retouch.hpp"
#include "pipeline/retouch/planes.hpp"

namespace feedline::pipeline {

// Both work in place and give Pillow 13's bytes.
void enhance(Planes image, const Enhance& change, Scratch& scratch);
void make_grey(Planes image);

}  // namespace feedline::pipeline
