#pragma once

#include "feedline/sources.hpp"
#include "pipeline/batch/image_source.hpp"

// What the public headers leave opaque.
namespace feedline {

struct sources::ImageList::Definition {
  pipeline::ImageSource source;
  std::optional<pipeline::ImageSource> with_sidecars = {};  // See pipeline::FolderContents.
};

std::vector<pipeline::OpSpec> specs(const std::vector<ops::Op>& transform);

}  // namespace feedline
