#pragma once

#include "actors/runtime/wire_link.hpp"
#include "pipeline/render/pixel_format.hpp"

namespace feedline::client {

// Where one job's results from a shared pool land: in buffers that are used again once their last
// view has gone. If `format` has values, each chunk of a batch's uint8 images is given them as it
// arrives, while it is in the cache.
runtime::Harbour make_dock(const pipeline::PixelFormat& format);

}  // namespace feedline::client
