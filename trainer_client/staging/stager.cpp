#include "trainer_client/staging/stager.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace feedline::client {

using namespace std::chrono_literals;
using protocol::TensorInfo;

Stager::Stager(std::shared_ptr<Staging> staging, std::shared_ptr<Feed> source)
    : staging_(std::move(staging)),
      api_(*staging_->api),
      source_(std::move(source)),
      copies_(staging_->api, staging_->slots) {}

Stager::~Stager() { *staging_->staged -= static_cast<std::int64_t>(staged_.size()); }

std::optional<Parcel> Stager::take(std::chrono::milliseconds timeout, StreamHandle stream) {
  copies_.release_finished();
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
  device_wait_ += copies_.make_room();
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
  // The targets need no owner here: they are staged, or the trainer has them and its stream waits.
  CopyStream::Owners owners{levels};
  const std::vector<const void*> sources = pinned_sources(host, owners);
  staged.copied = copies_.run(stream, std::move(owners), [&](StreamHandle side) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      void* const target = i == 0 && levels ? levels.get() : targets[i].get();
      api_.copy_to_device(target, sources[i], host.outcome.tensors[i].bytes(), side);
    }
    if (levels) normalize(levels.get(), targets.front().get(), tensors.front(), side);
  });
  return staged;
}

// The slot itself where it can be pinned, and otherwise a copy.
std::vector<const void*> Stager::pinned_sources(const Parcel& host, CopyStream::Owners& owners) {
  const auto answer = host.slot ? staging_->slots.pin(host.slot) : PinnedSlots::Answer::kRefused;
  if (answer == PinnedSlots::Answer::kFirstRefusal) {
    staging_->warn(
        "CUDA refused to pin shared memory, so each batch takes one more copy on the host");
  }
  std::shared_ptr<std::byte> bounce;
  if (answer == PinnedSlots::Answer::kPinned) {
    owners.insert(owners.end(), host.data.begin(), host.data.end());
  } else {
    bounce = bounce_buffer(host.outcome.bytes);
    owners.push_back(bounce);
  }

  std::vector<const void*> sources;
  for (std::size_t i = 0; i < host.data.size(); ++i) {
    const TensorInfo& tensor = host.outcome.tensors[i];
    const void* const data = host.data[i].get();
    sources.push_back(bounce ? std::memcpy(bounce.get() + tensor.offset, data, tensor.bytes())
                             : data);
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

void Stager::normalize(const void* levels, void* values, const TensorInfo& images,
                       StreamHandle stream) {
  const auto value_bytes = static_cast<std::uint32_t>(element_bytes(images.dtype));
  const bool planar = staging_->format.layout == pipeline::Layout::kChw;
  NormalizeLaunch launch{static_cast<const std::uint8_t*>(levels),
                         values,
                         images.bytes() / value_bytes,
                         static_cast<std::uint64_t>(planar ? images.shape[2] * images.shape[3] : 1),
                         value_bytes,
                         {}};
  std::ranges::copy(staging_->format.values->bits, std::begin(launch.table));
  api_.normalize(launch, stream);
}

}  // namespace feedline::client
