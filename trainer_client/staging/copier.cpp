#include "trainer_client/staging/copier.hpp"

#include <utility>

#include "feedline/error.hpp"

namespace feedline::client {

std::shared_ptr<void> Copier::copy(Direction direction, const sys::Segment& slot,
                                   std::span<const Piece> pieces, StreamHandle after,
                                   CopyStream::Owners owners) {
  const std::span<std::byte> memory = slot.bytes();
  for (const Piece& piece : pieces) {
    if (piece.offset > memory.size() || piece.bytes > memory.size() - piece.offset) {
      throw Error("an array was described that lies outside its slot");
    }
  }
  stream_.release_finished();
  stream_.make_room();
  return stream_.run(after, std::move(owners), [&](StreamHandle stream) {
    for (const auto& [on_device, offset, bytes] : pieces) {
      if (bytes == 0) continue;
      if (direction == Direction::kToDevice) {
        api_->copy_to_device(on_device, memory.data() + offset, bytes, stream);
      } else {
        api_->copy_to_host(memory.data() + offset, on_device, bytes, stream);
      }
    }
  });
}

}  // namespace feedline::client
