#pragma once

#include "actors/protocol/task_context.hpp"
#include "pipeline/batch/sample_loader.hpp"

namespace feedline::pipeline {

// Makes a source's batches with no interpreter: it reads, decodes, and applies `on_error`.
class NativeBatchMaker {
 public:
  explicit NativeBatchMaker(ImageSource source, PillowReader pillow = {});
  NativeBatchMaker(const NativeBatchMaker&) = delete;
  NativeBatchMaker& operator=(const NativeBatchMaker&) = delete;
  ~NativeBatchMaker() = default;

  // A bad sample is part of the outcome, not an exception.
  protocol::Outcome make(const protocol::Task& task,
                         const std::vector<protocol::Failure>& fatal_steps,
                         protocol::TaskContext& context);

 private:
  class Batch;

  ImageSource source_;
  PillowReader pillow_;
  std::optional<SampleLoader> loader_;
};

// What `samples` will take, if that does not depend on the images, and otherwise 0.
std::uint64_t batch_bytes(const NativeJob& job, std::uint64_t samples);

}  // namespace feedline::pipeline
