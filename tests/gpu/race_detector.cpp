#include "tests/gpu/race_detector.hpp"

#include <algorithm>
#include <utility>

namespace feedline::simulated_cuda {
namespace {

using Clock = RaceDetector::Clock;

void join(Clock& clock, const Clock& other) {
  for (const auto& [stream, count] : other) clock[stream] = std::max(clock[stream], count);
}

bool is_behind(const Clock& clock, RaceDetector::StreamId stream, std::uint64_t number) {
  const auto found = clock.find(stream);
  return found != clock.end() && found->second >= number;
}

bool conflict(const RaceDetector::Use& one, const RaceDetector::Use& other) {
  const auto first = reinterpret_cast<std::uintptr_t>(one.memory);
  const auto second = reinterpret_cast<std::uintptr_t>(other.memory);
  return (one.writes || other.writes) &&
         std::max(first, second) < std::min(first + one.bytes, second + other.bytes);
}

}  // namespace

void RaceDetector::queue(StreamId stream, const char* work, std::initializer_list<Use> uses) {
  Clock& clock = streams_[stream];
  const std::uint64_t number = ++clock[stream];
  for (const Use& use : uses) check(clock, work, use);
  for (const Use& use : uses) pending_.push_back({use, work, stream, number});
}

void RaceDetector::use_on_host(const char* work, const Use& use) { check({}, work, use); }

Clock RaceDetector::record(StreamId stream) { return streams_[stream]; }

void RaceDetector::make_wait(StreamId stream, const Clock& event) { join(streams_[stream], event); }

// Whatever is queued from now on comes after these, so they are forgotten.
void RaceDetector::note_happened(const Clock& event) {
  std::erase_if(pending_,
                [&](const Pending& each) { return is_behind(event, each.stream, each.number); });
}

std::string RaceDetector::take_races() {
  std::string lines;
  for (const std::string& race : std::exchange(races_, {})) lines += race + '\n';
  return lines;
}

void RaceDetector::check(const Clock& behind, const char* work, const Use& use) {
  for (const Pending& earlier : pending_) {
    if (conflict(use, earlier.use) && !is_behind(behind, earlier.stream, earlier.number)) {
      races_.insert(std::string(work) + " may overtake " + earlier.work);
    }
  }
}

}  // namespace feedline::simulated_cuda
