#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "pipeline/codecs/decoder.hpp"

namespace feedline::pipeline {

inline constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 30U;

// What tells one content of a file from another.
struct FileStamp {
  std::uint64_t inode = 0;
  std::int64_t bytes = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;

  bool operator==(const FileStamp&) const = default;

  std::uint64_t fingerprint() const;

  // File systems keep times coarsely, so a very new file could change again and keep its stamp.
  bool is_within_a_clock_step() const;
};

// Empty if there is no such file.
std::optional<FileStamp> stamp_of(const std::filesystem::path& path);

struct ImageFile {
  FileStamp stamp;
  std::optional<Bytes> content;
};

// Reads a whole file into `scratch`, unless it has the `known` stamp or is over `most_bytes`.
// Throws std::runtime_error, with the cause but not the path.
ImageFile read_local_file(const std::filesystem::path& path, const std::optional<FileStamp>& known,
                          Scratch& scratch, std::int64_t most_bytes = kMaxFileBytes);

}  // namespace feedline::pipeline
