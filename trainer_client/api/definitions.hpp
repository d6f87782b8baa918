#pragma once

#include "feedline/sources.hpp"
#include "pipeline/batch/image_source.hpp"

// What the public headers leave opaque.
namespace feedline {

struct sources::ImageList::Definition : pipeline::ImageSource {
  using ImageSource::ImageSource;
};

std::vector<pipeline::OpSpec> specs(const std::vector<ops::Op>& transform);

}  // namespace feedline
