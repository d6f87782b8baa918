#include "trainer_client/staging/stager.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "actors/system/host.hpp"

namespace feedline::client {

using namespace std::chrono_literals;
using protocol::TensorInfo;

Stager::Stager(std::shared_ptr<Staging> staging, std::shared_ptr<Feed> source)
    : staging_(std::move(staging)),
      api_(*staging_->api),
      source_(std::move(source)),
      fence_(make_event(staging_->api)),
      stream_(api_.create_stream()) {}

Stager::~Stager() {
  api_.synchronize(stream_);
  api_.destroy_stream(stream_);
  *staging_->staged -= static_cast<std::int64_t>(staged_.size());
}

std::optional<Parcel> Stager::take(std::chrono::milliseconds timeout, StreamHandle stream) {
  release_finished();
  if (staged_.empty() && !stage_next(timeout, stream)) return std::nullopt;
  while (staged_.size() <= kBatchesAhead && stage_next(0ms, stream)) {
  }

  Staged& next = staged_.front();
  if (next.copied) api_.make_wait(stream, next.copied.get());
  for (const auto& memory : next.parcel.data) staging_->allocator->hand_over(memory, stream);
  Parcel parcel = std::move(next.parcel);
  parcel.device_wait = std::exchange(device_wait_, {});
  staged_.pop_front();
  --*staging_->staged;
  return parcel;
}

bool Stager::stage_next(std::chrono::milliseconds timeout, StreamHandle stream) {
  if (!waiting_) waiting_ = source_->take(timeout, stream);
  if (!waiting_) return false;
  if (unfinished_.size() >= kMaxUnfinishedCopies) {
    const protocol::Time start = sys::now();
    api_.wait_for(unfinished_.front().copied.get());
    device_wait_ += sys::now() - start;
    release_finished();
  }
  staged_.push_back(stage(*waiting_, stream));
  ++*staging_->staged;
  waiting_.reset();
  return true;
}

Stager::Staged Stager::stage(const Parcel& host, StreamHandle stream) {
  Staged staged{{host.outcome}, nullptr};
  staged.parcel.worker = host.worker;
  if (host.data.empty()) return staged;

  // Everything that can run out comes first, while nothing is queued.
  std::vector<TensorInfo>& tensors = staged.parcel.outcome.tensors;
  std::shared_ptr<void> levels;
  if (staging_->format.values) {
    levels = staging_->allocator->allocate(tensors.front(), stream);
    tensors.front().dtype = staging_->format.dtype();
  }
  std::vector<std::shared_ptr<void>>& targets = staged.parcel.data;
  for (const TensorInfo& tensor : tensors) {
    targets.push_back(staging_->allocator->allocate(tensor, stream));
  }
  staged.copied = make_event(staging_->api);
  Copy copy{staged.copied, {levels}};
  const std::vector<const void*> sources = pinned_sources(host, copy);
  unfinished_.push_back(std::move(copy));

  // Work queued on the trainer's stream may still be using what has just been allocated.
  api_.record(fence_.get(), stream);
  api_.make_wait(stream_, fence_.get());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    void* const target = i == 0 && levels ? levels.get() : targets[i].get();
    api_.copy_to_device(target, sources[i], host.outcome.tensors[i].bytes(), stream_);
  }
  if (levels) normalize(levels.get(), targets.front().get(), tensors.front());
  api_.record(staged.copied.get(), stream_);
  return staged;
}

// The slot itself where it can be pinned, and otherwise a copy.
std::vector<const void*> Stager::pinned_sources(const Parcel& host, Copy& copy) {
  const auto answer = host.slot ? staging_->slots.pin(host.slot) : PinnedSlots::Answer::kRefused;
  if (answer == PinnedSlots::Answer::kFirstRefusal) {
    staging_->warn(
        "CUDA refused to pin shared memory, so each batch takes one more copy on the host");
  }
  if (answer == PinnedSlots::Answer::kPinned) {
    copy.memory.insert(copy.memory.end(), host.data.begin(), host.data.end());
  } else {
    copy.bounce = bounce_buffer(host.outcome.bytes);
  }

  std::vector<const void*> sources;
  for (std::size_t i = 0; i < host.data.size(); ++i) {
    const TensorInfo& tensor = host.outcome.tensors[i];
    const void* const data = host.data[i].get();
    sources.push_back(
        copy.bounce ? std::memcpy(copy.bounce.get() + tensor.offset, data, tensor.bytes()) : data);
  }
  return sources;
}

std::shared_ptr<std::byte> Stager::bounce_buffer(std::size_t bytes) {
  if (bytes > bounce_bytes_) {
    bounce_buffers_.clear();
    bounce_bytes_ = bytes;
  }
  for (const auto& buffer : bounce_buffers_) {
    if (buffer.use_count() == 1) return buffer;
  }
  return bounce_buffers_.emplace_back(
      static_cast<std::byte*>(api_.allocate_pinned(bounce_bytes_)),
      [api = staging_->api](std::byte* memory) { api->free_pinned(memory); });
}

void Stager::normalize(const void* levels, void* values, const TensorInfo& images) {
  const auto value_bytes = static_cast<std::uint32_t>(element_bytes(images.dtype));
  const bool planar = staging_->format.layout == pipeline::Layout::kChw;
  NormalizeLaunch launch{static_cast<const std::uint8_t*>(levels),
                         values,
                         images.bytes() / value_bytes,
                         static_cast<std::uint64_t>(planar ? images.shape[2] * images.shape[3] : 1),
                         value_bytes,
                         {}};
  std::ranges::copy(staging_->format.values->bits, std::begin(launch.table));
  api_.normalize(launch, stream_);
}

void Stager::release_finished() {
  while (!unfinished_.empty() && api_.has_happened(unfinished_.front().copied.get())) {
    unfinished_.pop_front();
  }
  staging_->slots.sweep();
}

}  // namespace feedline::client
