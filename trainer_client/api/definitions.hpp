#pragma once

#include "feedline/sources.hpp"
#include "pipeline/batch/image_source.hpp"

// What the public headers leave opaque.
namespace feedline {

struct sources::ImageList::Definition : pipeline::ImageSource {
  using ImageSource::ImageSource;
};

}  // namespace feedline
