#include "trainer_client/staging/stager.hpp"

#include <utility>

namespace feedline::client {

std::optional<TaskResult> Stager::take(Feed& feed, std::chrono::milliseconds timeout,
                                       StreamHandle stream) {
  copier_.release_finished();
  if (staged_.empty() && !stage_next(feed, timeout, stream)) return std::nullopt;
  while (staged_.size() <= kBatchesAhead && stage_next(feed, {}, stream)) {
  }
  api_->make_wait(stream, staged_.front().copied.get());
  TaskResult result = std::move(staged_.front().result);
  staged_.pop_front();
  for (const auto& memory : result.data) BlockAllocator::hand_over(memory, stream);
  return result;
}

void Stager::clear() {
  copier_.finish();
  waiting_.reset();
  staged_.clear();
}

bool Stager::stage_next(Feed& feed, std::chrono::milliseconds timeout, StreamHandle stream) {
  if (!waiting_) waiting_ = feed.take(timeout);
  if (!waiting_) return false;
  // The tensors need no owner here: they are staged, or the trainer has them and its stream waits.
  TaskResult result{waiting_->outcome, {}, nullptr, waiting_->worker};
  Copier::Owners owners = waiting_->data;
  std::vector<Copier::Piece> pieces;
  for (std::size_t i = 0; i < waiting_->data.size(); ++i) {
    const protocol::TensorInfo& sent = waiting_->outcome.tensors[i];
    std::shared_ptr<void> memory = allocator_->allocate(sent, stream);
    pieces.push_back({{static_cast<std::byte*>(owners[i].get()), sent.bytes()}, memory.get()});
    if (sent.lookup) {
      result.outcome.tensors[i] = {sent.lookup->dtype, sent.shape};
      owners.push_back(
          std::exchange(memory, allocator_->allocate(result.outcome.tensors[i], stream)));
      pieces.back().lookup = &*sent.lookup;
      pieces.back().values = memory.get();
    }
    result.data.push_back(std::move(memory));
  }
  auto copied = copier_.upload(waiting_->slot, std::move(pieces), stream, std::move(owners));
  staged_.push_back({std::move(result), std::move(copied)});
  waiting_.reset();
  return true;
}

}  // namespace feedline::client
