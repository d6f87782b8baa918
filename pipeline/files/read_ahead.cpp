#include "pipeline/files/read_ahead.hpp"

#include <algorithm>
#include <utility>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

constexpr double kSlowSeconds = 250e-6;
constexpr std::size_t kMostFilesAhead = 32;
constexpr std::int64_t kLargestFileAhead = 8 << 20;

}  // namespace

void ReadAhead::expect(std::vector<Request> requests) {
  notice_fork();
  expected_.clear();
  for (Request& request : requests) expected_.push_back({std::move(request)});
}

ImageFile ReadAhead::read(const Request& request) {
  notice_fork();
  const auto own = std::ranges::find_if(expected_, [&](const Expected& each) {
    return each.request.path.native() == request.path.native();
  });
  std::future<Fetched> early;
  if (own != expected_.end()) {
    early = std::move(own->fetched);
    expected_.erase(own);
  }
  if (usual_seconds_ > kSlowSeconds) read_ahead();

  if (early.valid()) {
    Fetched fetched = early.get();
    note_duration(fetched.seconds);
    if (fetched.file.content || fetched.file.stamp == request.known) {
      std::swap(memory_, fetched.memory);
      if (fetched.memory.capacity() <= 2 * kLargestFileAhead)
        spare_.push_back(std::move(fetched.memory));
      return fetched.file;
    }
  }
  const protocol::Time start = sys::now();
  const ImageFile file = read_local_file(request.path, request.known, memory_);
  note_duration((sys::now() - start).count());
  return file;
}

// In bursts, since each wakening on its own would interrupt the decoder.
void ReadAhead::read_ahead() {
  if (expected_.size() > kMostFilesAhead / 4 && expected_[kMostFilesAhead / 4].fetched.valid())
    return;
  if (!threads_) threads_ = sys::make_process_local<ReadingThreads>();
  for (std::size_t i = 0; i < std::min(expected_.size(), kMostFilesAhead); ++i) {
    if (expected_[i].fetched.valid()) continue;
    if (spare_.empty()) spare_.emplace_back();
    const auto task = std::make_shared<std::packaged_task<Fetched()>>(
        [request = expected_[i].request, memory = std::move(spare_.back())]() mutable {
          const protocol::Time start = sys::now();
          const ImageFile file =
              read_local_file(request.path, request.known, memory, kLargestFileAhead);
          return Fetched{file, std::move(memory), (sys::now() - start).count()};
        });
    spare_.pop_back();
    std::future<Fetched> fetched = task->get_future();
    if (!threads_->start([task] { (*task)(); })) return;
    expected_[i].fetched = std::move(fetched);
  }
}

void ReadAhead::notice_fork() {
  if (owner_process_.is_current()) return;
  owner_process_ = {};
  expected_.clear();
  threads_.reset();
}

// One long read, such as one that was preempted, is not to start threads.
void ReadAhead::note_duration(double seconds) {
  usual_seconds_ += (std::min(seconds, 4 * kSlowSeconds) - usual_seconds_) / 8;
}

}  // namespace feedline::pipeline
