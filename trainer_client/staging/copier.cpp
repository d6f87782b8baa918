#include "trainer_client/staging/copier.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "actors/system/host.hpp"

namespace feedline::client {
namespace {

bool lies_in(std::span<std::byte> part, std::span<std::byte> whole) {
  return std::less_equal<>()(whole.data(), part.data()) &&
         std::less_equal<>()(part.data() + part.size(), whole.data() + whole.size());
}

NormalizeLaunch launch_for(const Copier::Piece& piece) {
  NormalizeLaunch launch{static_cast<const std::uint8_t*>(piece.on_device),
                         piece.values,
                         piece.on_host.size(),
                         piece.lookup->channel_stride,
                         static_cast<std::uint32_t>(element_bytes(piece.lookup->dtype)),
                         {}};
  std::memcpy(launch.table, piece.lookup->table.data(), sizeof launch.table);
  return launch;
}

}  // namespace

Copier::Copier(std::shared_ptr<DeviceApi> api)
    : api_(std::move(api)), fence_(make_event(api_)), stream_(api_->create_stream()) {}

Copier::~Copier() {
  finish();
  api_->destroy_stream(stream_);
  for (const auto& slot : pinned_) api_->unpin(slot->bytes().data());
}

bool Copier::pin(const std::shared_ptr<sys::Segment>& slot) {
  if (pinned_.contains(slot)) return true;
  was_refused_ = was_refused_ || !api_->pin(slot->bytes().data(), slot->bytes().size());
  if (!was_refused_) pinned_.insert(slot);
  return !was_refused_;
}

std::shared_ptr<void> Copier::upload(const std::shared_ptr<sys::Segment>& slot,
                                     std::vector<Piece> pieces, StreamHandle after, Owners owners) {
  make_room();
  std::erase_if(pieces, [](const Piece& piece) { return piece.on_host.empty(); });
  const auto is_in_slot = [&](const Piece& piece) { return lies_in(piece.on_host, slot->bytes()); };
  if (!slot || !std::ranges::all_of(pieces, is_in_slot) || !pin(slot)) {
    std::size_t bytes = 0;
    for (const Piece& piece : pieces) bytes += protocol::aligned(piece.on_host.size());
    const std::shared_ptr<std::byte> buffer = pinned_buffer(bytes);
    owners.push_back(buffer);
    for (std::byte* next = buffer.get(); Piece & piece : pieces) {
      std::ranges::copy(piece.on_host, next);
      piece.on_host = {next, piece.on_host.size()};
      next += protocol::aligned(piece.on_host.size());
    }
  }
  return run(after, std::move(owners), [&](StreamHandle stream) {
    for (const Piece& piece : pieces) {
      api_->copy_to_device(piece.on_device, piece.on_host.data(), piece.on_host.size(), stream);
      if (piece.lookup != nullptr) api_->normalize(launch_for(piece), stream);
    }
  });
}

std::shared_ptr<void> Copier::download(std::span<const Piece> pieces, StreamHandle after,
                                       Owners owners) {
  make_room();
  return run(after, std::move(owners), [&](StreamHandle stream) {
    for (const Piece& piece : pieces) {
      if (piece.on_host.empty()) continue;
      api_->copy_to_host(piece.on_host.data(), piece.on_device, piece.on_host.size(), stream);
    }
  });
}

void Copier::release_finished() {
  while (!unfinished_.empty() && api_->has_happened(unfinished_.front().ended.get())) {
    unfinished_.pop_front();
  }
  std::erase_if(pinned_, [&](const std::shared_ptr<sys::Segment>& slot) {
    const bool is_unused = slot.use_count() == 1;
    if (is_unused) api_->unpin(slot->bytes().data());
    return is_unused;
  });
}

void Copier::make_room() {
  if (unfinished_.size() >= kMaxUnfinishedCopies) {
    const protocol::Time start = sys::now();
    api_->wait_for(unfinished_.front().ended.get());
    wait_ += sys::now() - start;
  }
  release_finished();
}

std::shared_ptr<void> Copier::run(StreamHandle after, Owners owners,
                                  const std::function<void(StreamHandle)>& queue) {
  std::shared_ptr<void> ended = make_event(api_);
  unfinished_.push_back({ended, std::move(owners)});
  api_->record(fence_.get(), after);
  api_->make_wait(stream_, fence_.get());
  try {
    queue(stream_);
    api_->record(ended.get(), stream_);
  } catch (...) {
    finish();  // What was queued has no event to guard its memory.
    throw;
  }
  return ended;
}

// Allocating one may wait for the device, so they grow in large steps and are kept.
std::shared_ptr<std::byte> Copier::pinned_buffer(std::size_t bytes) {
  if (bytes >= buffer_bytes_) {
    buffers_.clear();
    buffer_bytes_ = bytes + bytes / 4 + 1;
  }
  for (const auto& buffer : buffers_) {
    if (buffer.use_count() == 1) return buffer;
  }
  return buffers_.emplace_back(static_cast<std::byte*>(api_->allocate_pinned(buffer_bytes_)),
                               [api = api_](std::byte* memory) { api->free_pinned(memory); });
}

}  // namespace feedline::client
