#pragma once

#include "actors/protocol/events.hpp"
#include "pipeline/files/cached_reader.hpp"
#include "pipeline/plan/native_job.hpp"
#include "pipeline/render/batch_decoder.hpp"

namespace feedline::pipeline {

// Image files, and what to do with each.
struct ImageSource {
  // Throws std::invalid_argument for a wrong op. Relative paths start from the present directory.
  ImageSource(const Listing& files, std::vector<OpSpec> ops, Layout layout,
              std::uint64_t cache_bytes = 0);
  ImageSource(Listing files, NativeJob definition);

  std::string listing_digest() const;

  // Throws BatchFault if this host cannot hold the cache.
  CachedReader open_files() const;

  // Names the sample and its file beside the cause that BatchDecoder gave.
  protocol::Failure failure_of(std::uint64_t index, const std::exception_ptr& cause) const;

  // What a native executor is loading at this step of the batch that begins with sample `first`.
  std::string describe_step(std::optional<std::uint64_t> step, std::uint64_t first) const;

  Listing listing;
  NativeJob job;
  std::shared_ptr<ImageCache> cache;  // Held here, it outlasts this host's executors.
};

// Tells whether the files of batches that were made before their epoch began are still the same.
// Where the storage is so slow that looking costs more than making a batch again, the answer is no.
class StampCheck {
 public:
  // With `is_remote`, files that this host lacks are taken on trust.
  bool is_unchanged(const ImageSource& source, std::span<const std::uint64_t> indices,
                    std::uint64_t stamps, double busy_seconds, bool is_remote);

 private:
  protocol::Time spent_{};
};

}  // namespace feedline::pipeline
