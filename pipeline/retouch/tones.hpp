#pragma once

#include "pipeline/retouch/planes.hpp"

namespace feedline::pipeline {

// Each maps a channel's levels to others, in place, as Pillow's ImageOps do.
void solarize(Planes image, int threshold);
void posterize(Planes image, int bits);
void stretch_contrast(Planes image);
void equalize(Planes image);

}  // namespace feedline::pipeline
