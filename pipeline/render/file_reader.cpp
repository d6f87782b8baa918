#include "pipeline/render/file_reader.hpp"

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

constexpr double kSlowSeconds = 250e-6;
constexpr std::size_t kMostFilesAhead = 32;
constexpr std::int64_t kLargestFileAhead = 8 << 20;

}  // namespace

void FileReader::expect(std::vector<Request> requests) {
  expected_.clear();
  birthplace_ = {};
  for (Request& request : requests) expected_.push_back({std::move(request)});
}

ImageFile FileReader::read(const Request& request) {
  const auto own = std::ranges::find_if(expected_, [&](const Expected& each) {
    return each.request.path.native() == request.path.native();
  });
  std::future<Fetched> early;
  if (own != expected_.end()) {
    early = std::move(own->fetched);
    expected_.erase(own);
  }
  if (usual_seconds_ > kSlowSeconds) start_threads();

  if (early.valid() && birthplace_.is_here()) {
    Fetched fetched = early.get();
    note_duration(fetched.seconds);
    if (fetched.file.content || fetched.file.stamp == request.known) {
      memory_ = std::move(fetched.memory);
      return fetched.file;
    }
  }
  const protocol::Time start = sys::now();
  const ImageFile file = read_image_file(request.path, request.known, memory_);
  note_duration((sys::now() - start).count());
  return file;
}

// They are detached, so that a read which hangs holds up only the sample that needs it.
void FileReader::start_threads() {
  for (std::size_t i = 0; i < std::min(expected_.size(), kMostFilesAhead); ++i) {
    if (expected_[i].fetched.valid()) continue;
    std::packaged_task<Fetched()> task([request = expected_[i].request] {
      Fetched fetched;
      const protocol::Time start = sys::now();
      fetched.file =
          read_image_file(request.path, request.known, fetched.memory, kLargestFileAhead);
      fetched.seconds = (sys::now() - start).count();
      return fetched;
    });
    std::future<Fetched> fetched = task.get_future();
    try {
      std::thread(std::move(task)).detach();
    } catch (const std::system_error&) {
      return;  // The process may have no more threads, which is no fault of any sample's.
    }
    expected_[i].fetched = std::move(fetched);
  }
}

// One long read, such as one that was preempted, is not to start threads.
void FileReader::note_duration(double seconds) {
  usual_seconds_ += (std::min(seconds, 4 * kSlowSeconds) - usual_seconds_) / 8;
}

}  // namespace feedline::pipeline
