#include "pipeline/render/image_loader.hpp"

#include <fmt/core.h>

#include <utility>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

void require_memory_for_cache(std::uint64_t bytes) {
  static const std::uint64_t memory = sys::available_resources().memory_bytes;
  if (bytes > memory) {
    throw BatchFault(
        fmt::format("cache_bytes is {}, and the executor's host has {} bytes of memory; lower it",
                    bytes, memory));
  }
}

}  // namespace

std::shared_ptr<ImageCache> open_cache(const NativeJob& job, std::uint64_t samples) {
  if (job.cache_bytes == 0) return nullptr;
  if (const std::uint64_t least = ImageCache::table_bytes(samples); job.cache_bytes < least) {
    throw std::invalid_argument(
        fmt::format("cache_bytes must be 0 or at least {} for {} samples, got {}", least, samples,
                    job.cache_bytes));
  }
  return std::make_shared<ImageCache>(job.cache_name, job.cache_bytes, samples);
}

ImageLoader::ImageLoader(const NativeJob& job, std::shared_ptr<ImageCache> cache)
    : directory_(job.directory),
      cache_bytes_(job.cache_bytes),
      recipe_(job.ops),
      format_{job.layout, job.keep_uint8 ? nullptr : recipe_.values()},
      cache_(std::move(cache)) {}

void ImageLoader::expect(std::span<const Sample> samples) {
  std::vector<FileReader::Request> requests;
  requests.reserve(samples.size());
  for (const Sample& sample : samples) requests.push_back(request_for(sample, cached(sample)));
  reader_.expect(std::move(requests));
}

void ImageLoader::load(const Sample& sample, std::uint64_t seed, const Place& place) {
  const std::unique_ptr<Decoder> decoder = open(sample);
  const Plan plan = recipe_.plan(decoder->size(), seed);
  check_output_size(plan.size());
  renderer_.render(*decoder, plan, format_, place(plan.size()));
}

protocol::FileWork ImageLoader::take_work() {
  if (cache_) work_.cache_bytes = cache_->used_bytes();
  return std::exchange(work_, {});
}

const ImageCache::Image* ImageLoader::cached(const Sample& sample) const {
  return cache_ ? cache_->find(sample.index) : nullptr;
}

FileReader::Request ImageLoader::request_for(const Sample& sample,
                                             const ImageCache::Image* known) const {
  return {directory_ / sample.path, known != nullptr ? std::optional(known->stamp) : std::nullopt};
}

std::unique_ptr<Decoder> ImageLoader::open(const Sample& sample) {
  require_memory_for_cache(cache_bytes_);
  const ImageCache::Image* const known = cached(sample);
  const protocol::Time start = sys::now();
  const ImageFile file = reader_.read(request_for(sample, known));
  work_.read_seconds += (sys::now() - start).count();
  // A stamp that cannot be trusted must match none.
  work_.stamps += file.stamp.is_within_a_clock_step() ? 1 : file.stamp.fingerprint();
  if (known != nullptr && known->stamp == file.stamp) {
    ++work_.cache_hits;
    return ImageCache::open(*known);
  }

  const Bytes content = file.content.value();
  std::unique_ptr<Decoder> decoder = open_image(content);
  if (!cache_) return decoder;
  ++work_.cache_misses;
  if (!cache_->wants(file.stamp, decoder->size())) return decoder;
  try {
    const ImageCache::Image* const added = cache_->add(sample.index, file.stamp, *decoder, strips_);
    return added != nullptr ? ImageCache::open(*added) : std::move(decoder);
  } catch (const std::runtime_error&) {
    return open_image(content);  // The damage may lie outside the window, as it may with no cache.
  }
}

}  // namespace feedline::pipeline
