#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "pipeline/files/local_storage.hpp"
#include "pipeline/files/sample_store.hpp"

namespace feedline::pipeline {

// The indexes of a source's JPEGs (see Indexing), which the processes of one host share. They only
// save time, so where anything is lacking there is no index and no error. Any thread may use it.
//
// Making one costs a descriptor, which keeps the memory for as long as this lives. It is found and
// mapped only when a JPEG is read.
class IndexStore {
 public:
  // A file's index takes about 1% of its size. A store takes at most kMaxBytes, and at most a 32nd
  // of the memory that the process may use. Files that come after it is full have no index.
  static constexpr std::uint64_t kMaxBytes = std::uint64_t{4} << 30U;

  // Stores of one name and size are the same. Sources that differ may safely share one, since an
  // index is given out only for its own file. Null if this process cannot have another.
  static std::shared_ptr<IndexStore> make(const std::string& name, std::uint64_t samples);

  IndexStore(const std::string& name, std::uint64_t bytes, std::uint64_t samples);
  IndexStore(const IndexStore&) = delete;
  IndexStore& operator=(const IndexStore&) = delete;
  ~IndexStore();

  // For a decoder of `content`, which must not outlive the store.
  Indexing indexing_for(std::uint64_t sample, const FileStamp& stamp, Bytes content);

 private:
  SampleStore* records();

  std::string name_;
  std::uint64_t bytes_;
  std::uint64_t samples_;
  sys::Descriptor claim_;
  std::once_flag opened_;
  std::optional<SampleStore> records_;
};

}  // namespace feedline::pipeline
