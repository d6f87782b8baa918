#pragma once

#include <functional>
#include <stdexcept>

#include "actors/protocol/task.hpp"
#include "pipeline/ops/recipe.hpp"
#include "pipeline/render/file_reader.hpp"
#include "pipeline/render/image_cache.hpp"
#include "pipeline/render/renderer.hpp"

namespace feedline::pipeline {

// A fault that no other choice of sample would mend, so that `on_error` does not apply.
class BatchFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Null if the job has none.
std::shared_ptr<ImageCache> open_cache(const NativeJob& job, std::uint64_t samples);

// Takes one file at a time through a job's ops.
class ImageLoader {
 public:
  struct Sample {
    std::uint64_t index = 0;
    std::string_view path;
  };

  // Gives memory for a result of this size.
  using Place = std::function<std::byte*(Size)>;

  ImageLoader(const NativeJob& job, std::shared_ptr<ImageCache> cache);

  const Recipe& recipe() const { return recipe_; }
  const PixelFormat& format() const { return format_; }

  // Those that load() is likely to be asked for next, in order.
  void expect(std::span<const Sample> samples);

  // Throws std::runtime_error, with the cause but not the path.
  void load(const Sample& sample, std::uint64_t seed, const Place& place);

  // Since the last call.
  protocol::FileWork take_work();

 private:
  const ImageCache::Image* cached(const Sample& sample) const;
  FileReader::Request request_for(const Sample& sample, const ImageCache::Image* known) const;
  std::unique_ptr<Decoder> open(const Sample& sample);

  std::filesystem::path directory_;
  std::uint64_t cache_bytes_;
  Recipe recipe_;
  PixelFormat format_;
  std::shared_ptr<ImageCache> cache_;
  FileReader reader_;
  Renderer renderer_;
  Scratch strips_;
  protocol::FileWork work_;
};

}  // namespace feedline::pipeline
