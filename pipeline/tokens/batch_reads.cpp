#include "pipeline/tokens/batch_reads.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

namespace feedline::pipeline::tokens {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMostOpen = 32;
constexpr int kCloseReads = 16;

}  // namespace

BatchReads::BatchReads(const Fetched& fetched, std::chrono::nanoseconds slow)
    : fetched_(fetched), slow_(slow), began_(Clock::now()) {
  open_.reserve(kMostOpen);
}

bool BatchReads::read(const StoredFile& file, std::uint64_t start, std::span<std::byte> out) {
  return file.is_local() ? read_local(file, start, out) : read_fetched(file, start, out);
}

void BatchReads::verify() {
  for (const auto& [file, open] : open_) file->verify(*open);
  open_.clear();
}

// Timing a read finds slow storage of any kind, whereas RWF_NOWAIT works on few file systems.
bool BatchReads::read_local(const StoredFile& file, std::uint64_t start, std::span<std::byte> out) {
  const int descriptor = descriptor_of(file);
  if (is_slow_ && announced_.emplace(file.number(), start).second) {
    ::posix_fadvise(descriptor, static_cast<off_t>(start), static_cast<off_t>(out.size()),
                    POSIX_FADV_WILLNEED);
    has_announced_ = true;
    return false;
  }
  const auto before = Clock::now();
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor, out.data(), out.size(), static_cast<off_t>(start));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      const int code = count < 0 ? errno : 0;
      verify();
      throw FileFault(file.number(), code);
    }
    start += static_cast<std::uint64_t>(count);
    out = out.subspan(static_cast<std::size_t>(count));
  }
  const bool has_waited = Clock::now() - before >= slow_;
  is_slow_ = is_slow_ || (has_waited && reads_under_suspicion_ > 0);
  reads_under_suspicion_ = has_waited ? kCloseReads : std::max(reads_under_suspicion_ - 1, 0);
  return true;
}

bool BatchReads::read_fetched(const StoredFile& file, std::uint64_t start,
                              std::span<std::byte> out) {
  const Range range{file.number(), start, start + out.size()};
  while (!out.empty()) {
    auto piece = fetched_.upper_bound({range.file, start});
    if (piece == fetched_.begin() || (--piece)->first.first != range.file ||
        start - piece->first.second >= piece->second.size()) {
      wanted_.push_back(range);
      return false;
    }
    const std::string_view bytes = piece->second.substr(start - piece->first.second, out.size());
    std::memcpy(out.data(), bytes.data(), bytes.size());
    start += bytes.size();
    out = out.subspan(bytes.size());
  }
  return true;
}

int BatchReads::descriptor_of(const StoredFile& file) {
  for (const auto& [other, open] : open_) {
    if (other == &file) return open->descriptor.get();
  }
  if (open_.size() == kMostOpen) verify();
  return open_.emplace_back(&file, file.open(began_)).second->descriptor.get();
}

}  // namespace feedline::pipeline::tokens
