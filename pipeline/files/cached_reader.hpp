#pragma once

#include "actors/protocol/task.hpp"
#include "pipeline/files/image_cache.hpp"
#include "pipeline/files/index_store.hpp"
#include "pipeline/files/listing.hpp"
#include "pipeline/files/read_ahead.hpp"

namespace feedline::pipeline {

// Gives a listing's images by their indices, from the cache or else from their files.
class CachedReader {
 public:
  // Relative paths start from `directory`. `cache` and `indexes` may be null. In `indexes`, the
  // listing has the samples from `first_sample` on.
  CachedReader(Listing listing, std::filesystem::path directory, std::shared_ptr<ImageCache> cache,
               std::shared_ptr<IndexStore> indexes, std::uint64_t first_sample);

  // Those that open() is likely to be asked for next, in order.
  void expect(std::span<const std::uint64_t> indices);

  // It lasts until the next call. Throws std::runtime_error, with the cause but not the path.
  std::unique_ptr<Decoder> open(std::uint64_t index);

  // The pixels of the file that open() has just refused, as another decoder has made them.
  void offer(std::uint64_t index, Pixels pixels);

  // Since the last call.
  protocol::FileWork take_work();

 private:
  // Null if the image does not go into the cache.
  const ImageCache::Image* add_to_cache(std::uint64_t index, const FileStamp& stamp,
                                        Decoder& decoder);
  const ImageCache::Image* cached(std::uint64_t index) const;
  ReadAhead::Request request_for(std::uint64_t index, const ImageCache::Image* known) const;

  Listing listing_;
  std::filesystem::path directory_;
  std::shared_ptr<ImageCache> cache_;
  std::shared_ptr<IndexStore> indexes_;
  std::uint64_t first_sample_;
  ReadAhead reader_;
  std::optional<FileStamp> refused_;  // Of the last file, if open() could not open it.
  Scratch strips_;
  protocol::FileWork work_;
};

}  // namespace feedline::pipeline
