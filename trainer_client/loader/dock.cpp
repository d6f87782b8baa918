#include "trainer_client/loader/dock.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>

#include "actors/protocol/codec.hpp"
#include "actors/system/host.hpp"
#include "actors/system/process_local.hpp"
#include "actors/system/segment.hpp"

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
    if (!birthplace_.is_here()) return;
    const std::scoped_lock lock(mutex_);
    spare_.push_front(buffer);
    if (spare_.size() > kMaxSpare) spare_.pop_back();
  }

  sys::Birthplace birthplace_;
  std::mutex mutex_;
  std::deque<Buffer> spare_;  // Newest first.
};

class BatchLanding : public runtime::Landing {
 public:
  BatchLanding(Buffers& buffers, const Outcome& outcome, pipeline::PixelFormat format)
      : format_(std::move(format)), plain_bytes_(outcome.bytes), bytes_(outcome.bytes) {
    sys::require_memory_for_batch(outcome.bytes);
    if (format_.values) {
      const TensorInfo& images = checked_images(outcome);
      plain_bytes_ = images.offset;
      pixels_ = images.bytes() / images.shape.front() / pipeline::kChannels;
      bytes_ = plain_bytes_ + (outcome.bytes - plain_bytes_) * element_bytes(format_.dtype());
    }
    buffer_ = buffers.lend(bytes_);
  }

  void add(std::span<const std::byte> chunk) override {
    std::byte* const memory = buffer_->bytes().data();
    if (arrived_ < plain_bytes_) {
      const std::uint64_t plain = std::min<std::uint64_t>(chunk.size(), plain_bytes_ - arrived_);
      std::ranges::copy(chunk.first(plain), memory + arrived_);
      chunk = chunk.subspan(plain);
      arrived_ += plain;
    }
    if (chunk.empty()) return;
    format_.write_values({reinterpret_cast<const std::uint8_t*>(chunk.data()), chunk.size()},
                         arrived_ - plain_bytes_, pixels_, memory + plain_bytes_);
    arrived_ += chunk.size();
  }

  void finish(Message& message) override {
    auto& result = std::get<Result>(message);
    if (format_.values) result.outcome.tensors.front().dtype = format_.dtype();
    result.outcome.bytes = bytes_;
    result.attachment = std::move(buffer_);
  }

 private:
  // They are the first tensor, and come last in memory.
  static const TensorInfo& checked_images(const Outcome& outcome) {
    if (!outcome.tensors.empty()) {
      const TensorInfo& images = outcome.tensors.front();
      if (images.dtype == DType::kUint8 && images.shape.size() == 4 &&
          images.fits_in(outcome.bytes) && images.offset == aligned(images.offset) &&
          images.bytes() > 0 && images.bytes() / images.shape.front() >= pipeline::kChannels) {
        return images;
      }
    }
    throw ProtocolError("a batch of images has none");
  }

  pipeline::PixelFormat format_;
  std::uint64_t plain_bytes_;  // Those that come first, and are only copied.
  std::uint64_t bytes_;
  std::uint64_t pixels_ = 0;
  std::uint64_t arrived_ = 0;
  Buffer buffer_;
};

}  // namespace

runtime::Harbour make_dock(const pipeline::PixelFormat& format) {
  return [format, buffers = std::make_shared<Buffers>()](const Message& message, std::uint64_t) {
    return std::make_unique<BatchLanding>(*buffers, std::get<Result>(message).outcome, format);
  };
}

}  // namespace feedline::client
