#include "pipeline/batch/image_source.hpp"

#include <fmt/format.h>
#include <sodium.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

constexpr protocol::Time kCheckAllowance{0.25};  // In all, however quickly batches are made.

std::string digest_of(std::span<const std::byte> bytes, std::string_view more = {}) {
  std::string digest(crypto_generichash_BYTES, '\0');
  ::crypto_generichash_state state;
  ::crypto_generichash_init(&state, nullptr, 0, digest.size());
  for (const auto piece : {bytes, std::as_bytes(std::span(more))}) {
    ::crypto_generichash_update(&state, reinterpret_cast<const unsigned char*>(piece.data()),
                                piece.size());
  }
  ::crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(digest.data()),
                             digest.size());
  return digest;
}

std::string in_hex(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

// From a few of the paths, so that it is quick for millions. Sources may share it by chance.
std::string name_of_files(const Table& table, const std::set<std::size_t>& columns,
                          std::string_view directory) {
  constexpr std::uint64_t kPaths = 256;
  std::string paths;
  for (const std::size_t column : columns) {
    const Listing& cells = table.column(column);
    for (std::uint64_t index = 0; index < cells.size(); index += cells.size() / kPaths + 1) {
      if (cells.has_path(index)) paths += cells.path(index);
    }
  }
  return in_hex(digest_of(std::as_bytes(std::span(paths)), directory));
}

NativeJob new_job(const Table& files, std::vector<Output> outputs, std::uint64_t cache_bytes) {
  std::error_code removed;  // Which matters only to relative paths, and they fail as they are read.
  NativeJob job{std::move(outputs), std::filesystem::current_path(removed)};
  job.cache_bytes = cache_bytes;
  if (cache_bytes > 0) job.cache_name = in_hex(digest_of(files.bytes(), job.directory));
  return job;
}

}  // namespace

ImageSource::ImageSource(const Table& columns, std::vector<Output> outputs,
                         std::uint64_t cache_bytes)
    : ImageSource(columns, new_job(columns, std::move(outputs), cache_bytes)) {}

ImageSource::ImageSource(Table columns, NativeJob definition)
    : table(std::move(columns)), job(std::move(definition)) {
  if (job.outputs.empty()) throw std::invalid_argument("a source must have a field");
  for (const Output& output : job.outputs) [[maybe_unused]] const Recipe checked(output.ops);
  if (const std::set<std::size_t> images = image_columns(); !images.empty()) {
    indexes =
        IndexStore::make(name_of_files(table, images, job.directory), images.size() * table.size());
  }
  if (job.cache_bytes == 0) return;
  if (const auto least = ImageCache::table_bytes(table.size()); job.cache_bytes < least) {
    throw std::invalid_argument(
        fmt::format("cache_bytes must be 0 or at least {} for {} samples, got {}", least,
                    table.size(), job.cache_bytes));
  }
  cache = std::make_shared<ImageCache>(job.cache_name, job.cache_bytes, table.size());
}

std::string ImageSource::table_digest() const { return digest_of(table.bytes()); }

std::set<std::size_t> ImageSource::image_columns() const {
  std::set<std::size_t> columns;
  for (const Output& output : job.outputs) {
    if (output.kind == Output::Kind::kImage) columns.insert(output.column);
  }
  return columns;
}

std::size_t ImageSource::main_column() const {
  const std::set<std::size_t> columns = image_columns();
  return columns.empty() ? job.outputs.front().column : *columns.begin();
}

CachedReader ImageSource::open_files(std::size_t column) const {
  const std::uint64_t memory = cache ? sys::available_resources().memory_bytes : 0;
  if (job.cache_bytes > memory) {
    throw BatchFault(
        fmt::format("cache_bytes is {}, and the executor's host has {} bytes of memory; lower it",
                    job.cache_bytes, memory));
  }
  const std::set<std::size_t> images = image_columns();
  const std::uint64_t before = std::distance(images.begin(), images.find(column));
  return {table.column(column), job.directory, cache, indexes, before * table.size()};
}

std::filesystem::path ImageSource::file_of(std::size_t column, std::uint64_t index) const {
  return std::filesystem::path(job.directory) / table.column(column).path(index);
}

// A list of files has its labels in the column of its paths, and none is missing.
bool ImageSource::is_missing(const Output& output, std::uint64_t index) const {
  const bool has_text = !table.column(output.column).path(index).empty();
  return output.kind == Output::Kind::kImage ? !has_text : has_text && !output.key.empty();
}

void ImageSource::write_number(const Output& output, std::uint64_t index, std::byte* target) const {
  const std::int64_t number = table.column(output.column).label(index);
  if (output.kind == Output::Kind::kInt) {
    std::memcpy(target, &number, sizeof number);
  } else {
    const auto bits = static_cast<std::uint32_t>(number);
    std::memcpy(target, &bits, sizeof bits);
  }
}

protocol::Failure ImageSource::failure_of(std::uint64_t index,
                                          const SampleDecoder::Fault& fault) const {
  try {
    std::rethrow_exception(fault.cause);
  } catch (const std::runtime_error& error) {
    protocol::Failure failure = failure_of(index, fault.column, error.what());
    const auto* const system = dynamic_cast<const std::system_error*>(&error);
    if (system != nullptr && system->code() == std::errc::no_such_file_or_directory) {
      failure.missing_path = file_of(fault.column, index);
    }
    return failure;
  }
}

protocol::Failure ImageSource::failure_of(std::uint64_t index, std::size_t column,
                                          std::string_view cause) const {
  return {index, fmt::format("{}: {}", describe_sample(column, index), cause)};
}

std::string ImageSource::describe_cell(std::size_t column, std::uint64_t index) const {
  const Listing& cells = table.column(column);
  return cells.has_path(index) ? fmt::format("{:?}", cells.path(index))
                               : describe_sample(column, index);
}

std::string ImageSource::describe_sample(std::size_t column, std::uint64_t index) const {
  const Output& output = *std::ranges::find(job.outputs, column, &Output::column);
  const Listing& cells = table.column(column);
  if (output.key.empty() || (output.kind == Output::Kind::kImage && cells.has_path(index))) {
    return fmt::format("sample {}, {:?}", index, cells.path(index));
  }
  return fmt::format("sample {}, column {}", index, output.key);
}

std::string ImageSource::describe_step(std::optional<std::uint64_t> step,
                                       std::uint64_t first) const {
  if (step && *step < table.size()) return describe_sample(main_column(), *step);
  return "the batch that begins with " + describe_sample(main_column(), first);
}

bool StampCheck::is_unchanged(const ImageSource& source, std::span<const std::uint64_t> indices,
                              std::uint64_t stamps, double busy_seconds, bool is_remote) {
  const protocol::Time start = sys::now();
  const auto deadline = start + std::max(protocol::Time(busy_seconds), kCheckAllowance) - spent_;
  std::uint64_t found = 0;
  for (const std::size_t column : source.image_columns()) {
    for (const std::uint64_t index : indices) {
      if (!source.table.column(column).has_path(index)) continue;
      if (const auto stamp = stamp_of(source.file_of(column, index))) found += stamp->fingerprint();
      if (sys::now() > deadline) return false;
    }
  }
  spent_ += sys::now() - start;
  return found == stamps || (is_remote && found == 0);
}

}  // namespace feedline::pipeline
