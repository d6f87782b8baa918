#include "pipeline/files/table.hpp"

#include <stdexcept>

namespace feedline::pipeline {
namespace {

std::size_t padded(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

}  // namespace

Table::Table(const std::vector<Listing>& columns) {
  if (columns.size() == 1) {
    view(columns.front().bytes(), std::make_shared<Listing>(columns.front()));
    return;
  }
  std::size_t total = 0;
  for (const Listing& column : columns) total += padded(column.bytes().size());
  const auto block = std::make_shared<std::vector<std::byte>>();
  block->reserve(total);
  for (const Listing& column : columns) {
    block->insert(block->end(), column.bytes().begin(), column.bytes().end());
    block->resize(padded(block->size()));
  }
  view(*block, block);
}

Table::Table(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner) {
  view(bytes, owner);
}

void Table::view(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner) {
  bytes_ = bytes;
  for (std::size_t at = 0; at == 0 || at < bytes.size();) {
    const Listing& column = columns_.emplace_back(bytes.subspan(at), owner);
    if (column.size() != size()) throw std::invalid_argument("a table's columns differ in length");
    at += padded(column.bytes().size());
  }
}

}  // namespace feedline::pipeline
