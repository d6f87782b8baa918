#include "trainer_client/staging/copier.hpp"

#include <utility>

#include "feedline/error.hpp"

namespace feedline::client {

Copier::Copier(std::shared_ptr<DeviceApi> api)
    : api_(std::move(api)),
      slots_(api_),
      fence_(make_event(api_)),
      stream_(api_->create_stream()) {}

Copier::~Copier() {
  api_->synchronize(stream_);
  api_->destroy_stream(stream_);
}

std::shared_ptr<void> Copier::copy(Direction direction, const sys::Segment& slot,
                                   std::span<const Piece> pieces, StreamHandle stream,
                                   std::vector<std::shared_ptr<void>> owners) {
  const std::span<std::byte> memory = slot.bytes();
  for (const Piece& piece : pieces) {
    if (piece.offset > memory.size() || piece.bytes > memory.size() - piece.offset) {
      throw Error("an array was described that lies outside its slot");
    }
  }
  if (unfinished_.size() >= kMaxUnfinishedCopies) api_->wait_for(unfinished_.front().ended.get());
  release_finished();

  std::shared_ptr<void> ended = make_event(api_);
  unfinished_.push_back({ended, std::move(owners)});
  api_->record(fence_.get(), stream);
  api_->make_wait(stream_, fence_.get());
  for (const auto& [on_device, offset, bytes] : pieces) {
    if (bytes == 0) continue;
    if (direction == Direction::kToDevice) {
      api_->copy_to_device(on_device, memory.data() + offset, bytes, stream_);
    } else {
      api_->copy_to_host(memory.data() + offset, on_device, bytes, stream_);
    }
  }
  api_->record(ended.get(), stream_);
  return ended;
}

void Copier::release_finished() {
  while (!unfinished_.empty() && api_->has_happened(unfinished_.front().ended.get())) {
    unfinished_.pop_front();
  }
  slots_.sweep();
}

}  // namespace feedline::client
