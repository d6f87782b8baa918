#pragma once

#include <map>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "pipeline/tokens/stored_file.hpp"

namespace feedline::pipeline::tokens {

struct Range {
  std::size_t file;
  std::uint64_t start;
  std::uint64_t stop;
};

// Pieces of remote files, by file and start. They do not overlap.
using Fetched = std::map<std::pair<std::size_t, std::uint64_t>, std::string_view>;

// The reads of one batch. One that would have to wait is put off, so that all the rows' waits
// overlap: the caller goes on to the other rows, and later starts that row again.
class BatchReads {
 public:
  // Once two local reads close together have taken `slow`, the others are announced to the kernel
  // and put off once. One alone may only have been preempted.
  explicit BatchReads(const Fetched& fetched,
                      std::chrono::nanoseconds slow = std::chrono::microseconds(60));

  // False if it is put off.
  bool read(const StoredFile& file, std::uint64_t start, std::span<std::byte> out);

  // Whether local reads have been put off since the last call.
  bool take_announced() { return std::exchange(has_announced_, false); }

  // The ranges of remote files that were put off.
  const std::vector<Range>& wanted() const { return wanted_; }

  // Throws if a file has changed. What was read counts only after this.
  void verify();

 private:
  bool read_local(const StoredFile& file, std::uint64_t start, std::span<std::byte> out);
  bool read_fetched(const StoredFile& file, std::uint64_t start, std::span<std::byte> out);
  int descriptor_of(const StoredFile& file);

  const Fetched& fetched_;
  std::chrono::nanoseconds slow_;
  std::chrono::steady_clock::time_point began_;
  std::vector<std::pair<const StoredFile*, std::shared_ptr<const OpenFile>>> open_;
  std::vector<Range> wanted_;
  std::set<std::pair<std::size_t, std::uint64_t>> announced_;
  int reads_under_suspicion_ = 0;
  bool is_slow_ = false;
  bool has_announced_ = false;
};

}  // namespace feedline::pipeline::tokens
