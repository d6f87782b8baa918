#include "pipeline/files/listing.hpp"

#include <fmt/format.h>

#include <climits>
#include <cstring>
#include <stdexcept>

namespace feedline::pipeline {

namespace {

std::vector<std::string_view> checked_paths(const std::vector<std::string>& paths) {
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (paths[i].size() >= PATH_MAX || paths[i].find('\0') != std::string::npos) {
      throw std::invalid_argument(
          fmt::format("paths[{}] must be under {} bytes and hold no NUL, got {:?}", i, PATH_MAX,
                      paths[i].substr(0, 200)));
    }
  }
  return {paths.begin(), paths.end()};
}

}  // namespace

Listing::Listing(const std::vector<std::string>& paths, const std::vector<std::int64_t>& labels)
    : Listing(of_cells(checked_paths(paths), labels)) {}

Listing Listing::of_cells(std::span<const std::string_view> paths,
                          const std::vector<std::int64_t>& labels) {
  const std::uint64_t count = paths.size();
  if (count == 0 || labels.size() != count) {
    throw std::invalid_argument(fmt::format(
        "paths and labels must be equally long and not empty, got {} paths and {} labels", count,
        labels.size()));
  }
  const auto block = std::make_shared<std::string>(sizeof count + count * sizeof(Record), '\0');
  std::memcpy(block->data(), &count, sizeof count);
  std::uint64_t end = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Record record{labels[i], end += paths[i].size()};
    std::memcpy(block->data() + sizeof count + i * sizeof record, &record, sizeof record);
  }
  block->reserve(block->size() + end);
  for (const std::string_view path : paths) block->append(path);
  return {std::as_bytes(std::span(*block)), block};
}

Listing::Listing(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : owner_(std::move(owner)) {
  constexpr const char* kDamaged = "a source's listing is damaged";
  std::uint64_t count = 0;
  if (bytes.size() >= sizeof count) std::memcpy(&count, bytes.data(), sizeof count);
  if (count == 0 || count > (bytes.size() - sizeof count) / sizeof(Record)) {
    throw std::invalid_argument(kDamaged);
  }
  records_ = {reinterpret_cast<const Record*>(bytes.data() + sizeof count), count};
  const auto rest = bytes.subspan(sizeof count + records_.size_bytes());
  if (records_.back().path_end > rest.size()) throw std::invalid_argument(kDamaged);
  paths_ = {reinterpret_cast<const char*>(rest.data()), records_.back().path_end};
  bytes_ = bytes.first(bytes.size() - rest.size() + paths_.size());
}

std::string_view Listing::path(std::uint64_t index) const {
  const std::uint64_t end = record(index).path_end;
  const std::uint64_t begin = index == 0 ? 0 : record(index - 1).path_end;
  return paths_.substr(begin, end - begin);
}

bool Listing::has_path(std::uint64_t index) const {
  const std::string_view cell = path(index);
  return !cell.empty() && cell.front() != '\0';
}

std::span<const std::uint8_t> Listing::content(std::uint64_t index) const {
  const std::string_view content = path(index).substr(1);
  return {reinterpret_cast<const std::uint8_t*>(content.data()), content.size()};
}

const Listing::Record& Listing::record(std::uint64_t index) const {
  if (index >= size()) {
    throw std::out_of_range(fmt::format("there is no sample {} among {}", index, size()));
  }
  return records_[index];
}

}  // namespace feedline::pipeline
