#include "trainer_client/staging/copy_stream.hpp"

#include <utility>

#include "actors/system/host.hpp"

namespace feedline::client {

CopyStream::CopyStream(std::shared_ptr<DeviceApi> api, PinnedSlots& slots)
    : api_(std::move(api)),
      slots_(slots),
      fence_(make_event(api_)),
      stream_(api_->create_stream()) {}

CopyStream::~CopyStream() {
  api_->synchronize(stream_);
  api_->destroy_stream(stream_);
}

protocol::Time CopyStream::make_room() {
  if (unfinished_.size() < kMaxUnfinishedCopies) return {};
  const protocol::Time start = sys::now();
  api_->wait_for(unfinished_.front().ended.get());
  const protocol::Time waited = sys::now() - start;
  release_finished();
  return waited;
}

std::shared_ptr<void> CopyStream::run(StreamHandle after, Owners owners,
                                      const std::function<void(StreamHandle)>& work) {
  std::shared_ptr<void> ended = make_event(api_);
  unfinished_.push_back({ended, std::move(owners)});
  api_->record(fence_.get(), after);
  api_->make_wait(stream_, fence_.get());
  try {
    work(stream_);
    api_->record(ended.get(), stream_);
  } catch (...) {
    api_->synchronize(stream_);  // What was queued has no event to guard its memory.
    throw;
  }
  return ended;
}

void CopyStream::release_finished() {
  while (!unfinished_.empty() && api_->has_happened(unfinished_.front().ended.get())) {
    unfinished_.pop_front();
  }
  slots_.sweep();
}

}  // namespace feedline::client
