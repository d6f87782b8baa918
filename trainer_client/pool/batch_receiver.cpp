#include "trainer_client/pool/batch_receiver.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "actors/system/host.hpp"
#include "actors/system/process_local.hpp"
#include "actors/system/segment.hpp"
#include "pipeline/render/levels.hpp"

namespace feedline::client {
namespace {

using namespace protocol;
using Buffer = std::shared_ptr<sys::Segment>;

// Any thread may give a buffer back.
class Buffers : public std::enable_shared_from_this<Buffers> {
 public:
  Buffer lend(std::uint64_t bytes) {
    Buffer buffer = find(bytes);
    if (!buffer) {
      sys::require_memory_for_batch(bytes);
      buffer = sys::Segment::create_private(bytes + bytes / 16 + 1);  // Sizes vary a little.
    }
    sys::Segment* const lent = buffer.get();
    return {lent, [buffer = std::move(buffer), home = weak_from_this()](sys::Segment*) mutable {
              const Buffer returned = std::move(buffer);
              if (const auto buffers = home.lock()) buffers->keep(returned);
            }};
  }

 private:
  static constexpr std::size_t kMaxSpare = 16;

  Buffer find(std::uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto fitting = std::ranges::find_if(spare_, [&](const Buffer& buffer) {
      return buffer->size() >= bytes && buffer->size() / 4 <= bytes;
    });
    if (fitting == spare_.end()) return nullptr;
    Buffer found = std::move(*fitting);
    spare_.erase(fitting);
    return found;
  }

  void keep(const Buffer& buffer) {
    if (!owner_process_.is_current()) return;
    const std::scoped_lock lock(mutex_);
    spare_.push_front(buffer);
    if (spare_.size() > kMaxSpare) spare_.pop_back();
  }

  sys::OwnerProcess owner_process_;
  std::mutex mutex_;
  std::deque<Buffer> spare_;  // Newest first.
};

// The values go after the bytes that are sent.
class BatchReceiver : public runtime::AttachmentReceiver {
 public:
  BatchReceiver(Buffers& buffers, const Outcome& outcome, bool looks_up)
      : sent_(outcome.tensors), kept_(sent_), bytes_(outcome.bytes) {
    sys::require_memory_for_batch(bytes_);
    for (TensorInfo& tensor : kept_) {
      if (!tensor.fits_in(outcome.bytes)) throw ProtocolError("an array lies outside its batch");
      if (!looks_up || !tensor.lookup) continue;
      tensor = {tensor.lookup->dtype, tensor.shape, aligned(bytes_)};
      bytes_ = tensor.offset + tensor.bytes();
    }
    buffer_ = buffers.lend(bytes_);
  }

  void add(std::span<const std::byte> chunk) override {
    std::byte* const memory = buffer_->bytes().data();
    const std::uint64_t start = std::exchange(arrived_, arrived_ + chunk.size());
    bool is_all_levels = false;
    for (std::size_t i = 0; i < sent_.size(); ++i) {
      const TensorInfo& levels = sent_[i];
      const std::uint64_t begin = std::max(start, levels.offset);
      const std::uint64_t end = std::min(arrived_, levels.offset + levels.bytes());
      if (!levels.lookup || kept_[i].lookup || begin >= end) continue;
      const auto* const first = reinterpret_cast<const std::uint8_t*>(&chunk[begin - start]);
      pipeline::look_up(*levels.lookup, {first, end - begin}, begin - levels.offset,
                        memory + kept_[i].offset);
      is_all_levels = end - begin == chunk.size();
    }
    if (!is_all_levels) std::ranges::copy(chunk, memory + start);
  }

  void finish(Message& message) override {
    auto& result = std::get<Result>(message);
    result.outcome.tensors = std::move(kept_);
    result.outcome.bytes = bytes_;
    result.attachment = std::move(buffer_);
  }

 private:
  std::vector<TensorInfo> sent_;
  std::vector<TensorInfo> kept_;
  std::uint64_t bytes_;
  std::uint64_t arrived_ = 0;
  Buffer buffer_;
};

}  // namespace

runtime::ReceiverFactory batch_receivers(bool looks_up) {
  return [looks_up, buffers = std::make_shared<Buffers>()](const Message& message, std::uint64_t) {
    return std::make_unique<BatchReceiver>(*buffers, std::get<Result>(message).outcome, looks_up);
  };
}

}  // namespace feedline::client
