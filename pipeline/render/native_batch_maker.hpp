#pragma once

#include "actors/protocol/task.hpp"
#include "actors/protocol/workbench.hpp"
#include "pipeline/render/image_loader.hpp"
#include "pipeline/sources/listing.hpp"

namespace feedline::pipeline {

// Makes batches of two tensors, images and labels, and applies the job's `on_error`.
class NativeBatchMaker {
 public:
  NativeBatchMaker(NativeJob job, Listing listing, std::shared_ptr<ImageCache> cache);

  // A bad sample is part of the outcome, not an exception.
  protocol::Outcome make(const protocol::Task& task,
                         const std::vector<protocol::Failure>& condemned,
                         protocol::Workbench& bench);

  // What `samples` will take, if that does not depend on the images, and otherwise 0.
  std::uint64_t batch_bytes(std::uint64_t samples) const;

 private:
  struct Draft;

  void expect(const protocol::Task& task, const Draft& draft);
  void add_sample(Draft& draft, std::uint64_t index, std::uint64_t seed);
  void append_image(Draft& draft, std::uint64_t index, std::uint64_t seed);
  std::byte* place_image(Draft& draft, std::uint64_t index, Size size) const;
  void note_failure(Draft& draft, std::uint64_t index, const std::runtime_error& cause) const;
  std::uint64_t batch_bytes(std::uint64_t samples, Size size) const;

  NativeJob job_;
  Listing listing_;
  ImageLoader loader_;
};

}  // namespace feedline::pipeline
