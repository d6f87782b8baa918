#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "actors/protocol/events.hpp"
#include "actors/system/segment.hpp"
#include "trainer_client/staging/device_api.hpp"

namespace feedline::client {

inline constexpr const char* kPinningRefused =
    "CUDA refused to pin shared memory, so each batch takes one more copy on the host";

// Copies the arrays of any batch between its slot and the device, on a stream of its own. It has no
// thread, and one thread uses it at a time. It must go before whatever its copies write to.
//
// A batch's copies go behind what the stream `after` has so far, which may be using or making the
// device's memory. Its `owners` are held until they have ended, when the event that is given
// happens.
class Copier {
 public:
  using Owners = std::vector<std::shared_ptr<void>>;

  // A trainer that runs far ahead of its GPU is held back here, or it would hold ever more slots.
  static constexpr std::size_t kMaxUnfinishedCopies = 8;

  struct Piece {
    std::span<std::byte> on_host;
    void* on_device = nullptr;
    // If it is set, what is copied is levels, and a kernel then writes their `values`.
    const protocol::TableLookup* lookup = nullptr;
    void* values = nullptr;
  };

  explicit Copier(std::shared_ptr<DeviceApi> api);
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  // Registering is slow, so a slot stays registered for as long as anyone else holds it. After one
  // refusal the driver is not asked again.
  bool pin(const std::shared_ptr<sys::Segment>& slot);
  bool was_refused() const { return was_refused_; }

  // What does not lie in `slot`, or cannot be pinned there, goes through a pinned buffer.
  std::shared_ptr<void> upload(const std::shared_ptr<sys::Segment>& slot, std::vector<Piece> pieces,
                               StreamHandle after, Owners owners);

  // Into a slot that is pinned.
  std::shared_ptr<void> download(std::span<const Piece> pieces, StreamHandle after, Owners owners);

  // Any other work that `queue` puts on the stream that it is given.
  std::shared_ptr<void> run(StreamHandle after, Owners owners,
                            const std::function<void(StreamHandle)>& queue);

  // Lets go of what finished copies held.
  void release_finished();
  void finish() { api_->synchronize(stream_); }

  // For how long it has held the trainer back, since the last call.
  protocol::Time take_wait() { return std::exchange(wait_, {}); }

 private:
  struct Copy {
    std::shared_ptr<void> ended;
    Owners owners;
  };

  void make_room();
  std::shared_ptr<std::byte> pinned_buffer(std::size_t bytes);

  std::shared_ptr<DeviceApi> api_;
  std::shared_ptr<void> fence_;  // An event.
  StreamHandle stream_;
  std::set<std::shared_ptr<sys::Segment>> pinned_;
  bool was_refused_ = false;
  std::vector<std::shared_ptr<std::byte>> buffers_;
  std::size_t buffer_bytes_ = 0;
  std::deque<Copy> unfinished_;
  protocol::Time wait_{};
};

}  // namespace feedline::client
