#pragma once

#include "actors/protocol/task_context.hpp"
#include "pipeline/batch/image_source.hpp"

namespace feedline::pipeline {

// Makes a source's batches with no interpreter: it reads, decodes, and applies `on_error`.
class NativeBatchMaker {
 public:
  explicit NativeBatchMaker(ImageSource source);

  // A bad sample is part of the outcome, not an exception.
  protocol::Outcome make(const protocol::Task& task,
                         const std::vector<protocol::Failure>& fatal_steps,
                         protocol::TaskContext& context);

  // What `samples` will take, if that does not depend on the images, and otherwise 0.
  std::uint64_t batch_bytes(std::uint64_t samples) const;

 private:
  class Batch;

  ImageSource source_;
  std::optional<CachedReader> files_;
  BatchDecoder decoder_;
};

}  // namespace feedline::pipeline
