#pragma once

#include <cstdlib>
#include <deque>

#include "feedline/error.hpp"
#include "pipeline/batch/native_batch_maker.hpp"
#include "trainer_client/pool/feed.hpp"

namespace feedline::client {

inline std::shared_ptr<std::byte> heap_memory(std::uint64_t bytes) {
  void* const memory = std::aligned_alloc(protocol::kTensorAlignment, protocol::aligned(bytes));
  if (memory == nullptr) throw Error("out of memory for " + std::to_string(bytes) + " bytes");
  return {static_cast<std::byte*>(memory), [](std::byte* block) { std::free(block); }};
}

// A source's batches, made by the thread that waits for them.
class InlineFeed : public Feed, protocol::TaskContext {
 public:
  explicit InlineFeed(pipeline::ImageSource source, pipeline::PillowReader pillow = {})
      : maker_(std::move(source), std::move(pillow)) {}

  void supply(protocol::Task task) override { tasks_.push_back(std::move(task)); }

  std::optional<TaskResult> take(std::chrono::milliseconds timeout) override {
    if (timeout.count() == 0 || tasks_.empty()) return std::nullopt;
    TaskResult result{maker_.make(tasks_.front(), {}, *this)};
    tasks_.pop_front();
    result.find_tensors(memory_, memory_.get());
    memory_.reset();
    return result;
  }

 private:
  std::span<std::byte> reserve(std::uint64_t bytes) override {
    memory_ = heap_memory(bytes);
    return {memory_.get(), bytes};
  }
  void working_on(std::optional<std::uint64_t> /*index*/) override {}

  pipeline::NativeBatchMaker maker_;
  std::deque<protocol::Task> tasks_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace feedline::client
