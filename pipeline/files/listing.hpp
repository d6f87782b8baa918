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
//
// It also serves as one column of a table. In a column of images, a path that is empty is missing,
// and one that begins with a NUL goes on with a file's content. In a column of numbers, the label
// is the value, and one that is missing has some text for a path.
class Listing {
 public:
  // Throws std::invalid_argument unless there are as many labels as paths, and at least one.
  Listing(const std::vector<std::string>& paths, const std::vector<std::int64_t>& labels);

  // A column, whose paths are taken as they are.
  static Listing of_cells(std::span<const std::string_view> paths,
                          const std::vector<std::int64_t>& labels);

  // A view of the listing that `bytes` begins with, which `owner` keeps alive.
  Listing(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  std::uint64_t size() const { return records_.size(); }
  std::span<const std::byte> bytes() const { return bytes_; }

  // These throw std::out_of_range.
  std::string_view path(std::uint64_t index) const;
  std::int64_t label(std::uint64_t index) const { return record(index).label; }
  bool has_path(std::uint64_t index) const;
  std::span<const std::uint8_t> content(std::uint64_t index) const;

 private:
  struct Record {
    std::int64_t label;
    std::uint64_t path_end;
  };

  const Record& record(std::uint64_t index) const;

  std::shared_ptr<const void> owner_;
  std::span<const std::byte> bytes_;
  std::span<const Record> records_;
  std::string_view paths_;
};

}  // namespace feedline::pipeline
