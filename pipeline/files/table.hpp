#pragma once

#include "pipeline/files/listing.hpp"

namespace feedline::pipeline {

// A source's columns: listings of one length, end to end in one block. Each begins at a multiple of
// 8 bytes.
class Table {
 public:
  // Throws std::invalid_argument unless there is a column, and all are equally long.
  explicit Table(const std::vector<Listing>& columns);

  // A view of another table's bytes(), which `owner` keeps alive.
  Table(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner);

  std::uint64_t size() const { return columns_.front().size(); }
  std::span<const std::byte> bytes() const { return bytes_; }
  const Listing& column(std::size_t number) const { return columns_.at(number); }

 private:
  void view(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner);

  std::span<const std::byte> bytes_;
  std::vector<Listing> columns_;
};

}  // namespace feedline::pipeline
