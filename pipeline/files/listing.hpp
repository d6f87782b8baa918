#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace feedline::pipeline {

// A source's paths and labels in one flat, immutable block, which executors read in place from
// shared memory: the count, a (label, end of path) pair for each sample, then the paths' bytes.
class Listing {
 public:
  // Throws std::invalid_argument unless there are as many labels as paths, and at least one.
  Listing(const std::vector<std::string>& paths, const std::vector<std::int64_t>& labels);

  // A view of another listing's bytes(), which `owner` keeps alive.
  Listing(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  std::uint64_t size() const { return records_.size(); }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Both throw std::out_of_range.
  std::string_view path(std::uint64_t index) const;
  std::int64_t label(std::uint64_t index) const { return record(index).label; }

 private:
  struct Record {
    std::int64_t label;
    std::uint64_t path_end;
  };

  void view(std::span<const std::byte> bytes);
  const Record& record(std::uint64_t index) const;

  std::shared_ptr<const void> owner_;
  std::span<const std::byte> bytes_;
  std::span<const Record> records_;
  std::string_view paths_;
};

}  // namespace feedline::pipeline
