#include "actors/system/progress_cell.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace feedline::sys {
namespace {

enum Word : std::uint8_t { kSample, kSamplesAtOnce, kDismissed, kTask, kWords };

constexpr std::uint64_t kNoSample = ~std::uint64_t{0};
constexpr off_t kStackOffset = kWords * sizeof(std::uint64_t);
constexpr off_t kBytes = 16384;

}  // namespace

ProgressCell::ProgressCell() : segment_(Segment::create(kBytes)) {
  set(std::nullopt);
  ::lseek(fd(), kStackOffset, SEEK_SET);
}

ProgressCell::ProgressCell(Descriptor file) : segment_(std::make_shared<Segment>(std::move(file))) {
  segment_->map();
}

// Each side writes before it reads, so at least one sees the other.
bool ProgressCell::start_task() {
  ++std::atomic_ref(words()[kTask]);
  return std::atomic_ref(words()[kDismissed]).load() == 0;
}

bool ProgressCell::dismiss() {
  std::atomic_ref(words()[kDismissed]).store(1);
  return std::atomic_ref(words()[kTask]).load() > 0;
}

void ProgressCell::set(std::optional<std::uint64_t> sample) {
  std::atomic_ref(words()[kSample]).store(sample.value_or(kNoSample));
  std::atomic_ref(words()[kSamplesAtOnce]).store(1);
}

ProgressCell::Progress ProgressCell::get() const {
  const auto read = [&](Word word) { return std::atomic_ref(words()[word]).load(); };
  const std::uint64_t sample = read(kSample);
  return {sample != kNoSample ? std::optional(sample) : std::nullopt, read(kSamplesAtOnce),
          read(kTask)};
}

std::string ProgressCell::take_stack() const {
  const off_t end = std::clamp(::lseek(fd(), 0, SEEK_CUR), kStackOffset, kBytes);
  ::lseek(fd(), kStackOffset, SEEK_SET);
  const auto* const text = reinterpret_cast<const char*>(segment_->bytes().data());
  return {text + kStackOffset, text + end};
}

std::span<std::uint64_t> ProgressCell::words() const {
  return {reinterpret_cast<std::uint64_t*>(segment_->bytes().data()), kWords};
}

}  // namespace feedline::sys
