#pragma once

#include <set>

#include "actors/protocol/events.hpp"
#include "pipeline/files/cached_reader.hpp"
#include "pipeline/files/table.hpp"
#include "pipeline/plan/native_job.hpp"
#include "pipeline/render/sample_decoder.hpp"

namespace feedline::pipeline {

// A table of image files and numbers, and what to make of each row.
struct ImageSource {
  // Throws std::invalid_argument for a wrong op. Relative paths start from the present directory.
  // Only a table of one column may have a cache.
  ImageSource(const Table& columns, std::vector<Output> outputs, std::uint64_t cache_bytes = 0);
  ImageSource(Table columns, NativeJob definition);

  std::string table_digest() const;

  std::set<std::size_t> image_columns() const;
  std::size_t main_column() const;  // By which a whole sample is named.

  // Throws BatchFault if this host cannot hold the cache.
  CachedReader open_files(std::size_t column) const;
  std::filesystem::path file_of(std::size_t column, std::uint64_t index) const;

  bool is_missing(const Output& output, std::uint64_t index) const;
  void write_number(const Output& output, std::uint64_t index, std::byte* target) const;

  // These name the sample and its file or column beside the cause.
  protocol::Failure failure_of(std::uint64_t index, const SampleDecoder::Fault& fault) const;
  protocol::Failure failure_of(std::uint64_t index, std::size_t column,
                               std::string_view cause) const;

  // Its path, or else its row and column.
  std::string describe_cell(std::size_t column, std::uint64_t index) const;

  // What a native executor is loading at this step of the batch that begins with sample `first`.
  std::string describe_step(std::optional<std::uint64_t> step, std::uint64_t first) const;

  Table table;
  NativeJob job;
  // Held here, they outlast this host's executors. Either may be null.
  std::shared_ptr<ImageCache> cache;
  std::shared_ptr<IndexStore> indexes;  // For each image column in turn.

 private:
  std::string describe_sample(std::size_t column, std::uint64_t index) const;
};

// Tells whether the files of batches that were made before their epoch began are still the same.
// Where the storage is so slow that looking costs more than making a batch again, the answer is no.
class StampCheck {
 public:
  // With `is_remote`, files that this host lacks are taken on trust.
  bool is_unchanged(const ImageSource& source, std::span<const std::uint64_t> indices,
                    std::uint64_t stamps, double busy_seconds, bool is_remote);

 private:
  protocol::Time spent_{};
};

}  // namespace feedline::pipeline
