#pragma once

#include <filesystem>

#include "pipeline/ops/recipe.hpp"
#include "pipeline/plan/native_job.hpp"
#include "pipeline/sources/listing.hpp"

namespace feedline::client {

// Files and what to do with each.
struct Source {
  // Throws std::invalid_argument for a wrong op. Relative paths start from the present directory.
  Source(pipeline::Listing files, std::vector<pipeline::OpSpec> ops, pipeline::Layout layout)
      : listing(std::move(files)),
        job{std::move(ops), layout, std::filesystem::current_path()},
        values(pipeline::Recipe(job.ops).values()) {}

  pipeline::Listing listing;
  pipeline::NativeJob job;
  std::shared_ptr<const pipeline::ValueTable> values;
};

}  // namespace feedline::client
