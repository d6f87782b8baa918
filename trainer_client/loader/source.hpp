#pragma once

#include "pipeline/ops/recipe.hpp"
#include "pipeline/plan/native_job.hpp"
#include "pipeline/render/image_cache.hpp"
#include "pipeline/sources/listing.hpp"

namespace feedline::client {

// Files and what to do with each.
struct Source {
  // Throws std::invalid_argument for a wrong op. Relative paths start from the present directory.
  Source(const pipeline::Listing& files, std::vector<pipeline::OpSpec> ops, pipeline::Layout layout,
         std::uint64_t cache_bytes = 0);
  Source(pipeline::Listing files, pipeline::NativeJob definition);

  std::string listing_digest() const;

  pipeline::Listing listing;
  pipeline::NativeJob job;
  std::shared_ptr<const pipeline::ValueTable> values;
  std::shared_ptr<pipeline::ImageCache> cache;  // Held here, it outlasts this host's executors.
};

}  // namespace feedline::client
