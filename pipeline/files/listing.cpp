#include "pipeline/files/listing.hpp"

#include <fmt/format.h>

#include <climits>
#include <cstring>
#include <stdexcept>

namespace feedline::pipeline {

Listing::Listing(const std::vector<std::string>& paths, const std::vector<std::int64_t>& labels) {
  const std::uint64_t count = paths.size();
  if (count == 0 || labels.size() != count) {
    throw std::invalid_argument(fmt::format(
        "paths and labels must be equally long and not empty, got {} paths and {} labels", count,
        labels.size()));
  }
  const auto block = std::make_shared<std::string>(sizeof count + count * sizeof(Record), '\0');
  const std::size_t paths_begin = block->size();
  std::memcpy(block->data(), &count, sizeof count);
  for (std::size_t i = 0; i < count; ++i) {
    if (paths[i].size() >= PATH_MAX || paths[i].find('\0') != std::string::npos) {
      throw std::invalid_argument(
          fmt::format("paths[{}] must be under {} bytes and hold no NUL, got {:?}", i, PATH_MAX,
                      paths[i].substr(0, 200)));
    }
    block->append(paths[i]);
    const Record record{labels[i], block->size() - paths_begin};
    std::memcpy(block->data() + sizeof count + i * sizeof record, &record, sizeof record);
  }
  owner_ = block;
  view(std::as_bytes(std::span(*block)));
}

Listing::Listing(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : owner_(std::move(owner)) {
  view(bytes);
}

void Listing::view(std::span<const std::byte> bytes) {
  std::uint64_t count = 0;
  if (bytes.size() >= sizeof count) std::memcpy(&count, bytes.data(), sizeof count);
  if (count == 0 || count > (bytes.size() - sizeof count) / sizeof(Record)) {
    throw std::invalid_argument("a source's listing is damaged");
  }
  bytes_ = bytes;
  records_ = {reinterpret_cast<const Record*>(bytes.data() + sizeof count), count};
  const auto rest = bytes.subspan(sizeof count + records_.size_bytes());
  paths_ = {reinterpret_cast<const char*>(rest.data()), rest.size()};
}

std::string_view Listing::path(std::uint64_t index) const {
  const std::uint64_t end = record(index).path_end;
  const std::uint64_t begin = index == 0 ? 0 : record(index - 1).path_end;
  return paths_.substr(begin, end - begin);
}

const Listing::Record& Listing::record(std::uint64_t index) const {
  if (index >= size()) {
    throw std::out_of_range(fmt::format("there is no sample {} among {}", index, size()));
  }
  return records_[index];
}

}  // namespace feedline::pipeline
