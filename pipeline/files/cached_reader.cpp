#include "pipeline/files/cached_reader.hpp"

#include <utility>

#include "actors/system/host.hpp"

namespace feedline::pipeline {

CachedReader::CachedReader(Listing listing, std::filesystem::path directory,
                           std::shared_ptr<ImageCache> cache, std::shared_ptr<IndexStore> indexes,
                           std::uint64_t first_sample)
    : listing_(std::move(listing)),
      directory_(std::move(directory)),
      cache_(std::move(cache)),
      indexes_(std::move(indexes)),
      first_sample_(first_sample) {}

void CachedReader::expect(std::span<const std::uint64_t> indices) {
  std::vector<ReadAhead::Request> requests;
  requests.reserve(indices.size());
  for (const std::uint64_t index : indices) requests.push_back(request_for(index, cached(index)));
  reader_.expect(std::move(requests));
}

std::unique_ptr<Decoder> CachedReader::open(std::uint64_t index) {
  refused_.reset();
  const ImageCache::Image* const known = cached(index);
  const protocol::Time start = sys::now();
  const ImageFile file = reader_.read(request_for(index, known));
  work_.read_seconds += (sys::now() - start).count();
  // A stamp that cannot be trusted must match none.
  work_.stamps += file.stamp.is_within_a_clock_step() ? 1 : file.stamp.fingerprint();
  if (known != nullptr && known->stamp == file.stamp) {
    ++work_.cache_hits;
    return open_pixels(known->pixels());
  }

  const Bytes content = file.content.value();
  if (cache_) {
    refused_ = file.stamp;
    const std::unique_ptr<Decoder> whole = open_image(content);
    refused_.reset();
    if (const auto* added = add_to_cache(index, file.stamp, *whole))
      return open_pixels(added->pixels());
  }
  if (!indexes_) return open_image(content);
  return open_image(content, indexes_->indexing_for(first_sample_ + index, file.stamp, content));
}

void CachedReader::offer(std::uint64_t index, Pixels pixels) {
  if (refused_) add_to_cache(index, *refused_, *open_pixels(pixels));
}

const ImageCache::Image* CachedReader::add_to_cache(std::uint64_t index, const FileStamp& stamp,
                                                    Decoder& decoder) {
  ++work_.cache_misses;
  if (!cache_->wants(stamp, decoder.size())) return nullptr;
  try {
    return cache_->add(index, stamp, decoder, strips_);
  } catch (const std::runtime_error&) {
    return nullptr;  // The damage may lie outside the window, as it may with no cache.
  }
}

protocol::FileWork CachedReader::take_work() {
  if (cache_) work_.cache_bytes = cache_->used_bytes();
  return std::exchange(work_, {});
}

const ImageCache::Image* CachedReader::cached(std::uint64_t index) const {
  return cache_ && index < listing_.size() ? cache_->find(index) : nullptr;
}

ReadAhead::Request CachedReader::request_for(std::uint64_t index,
                                             const ImageCache::Image* known) const {
  return {directory_ / listing_.path(index),
          known != nullptr ? std::optional(known->stamp) : std::nullopt};
}

}  // namespace feedline::pipeline
