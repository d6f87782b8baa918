#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "actors/system/descriptor.hpp"

namespace feedline::pipeline::tokens {

// A file cannot be read as it was described. Python words the error, since it has the URLs.
struct FileFault : std::runtime_error {
  FileFault(std::size_t number, int error_code, const std::string& damage = "")
      : std::runtime_error(damage), file(number), code(error_code) {}

  std::size_t file;
  int code;  // An errno. With neither that nor damage, the file has changed.
};

struct OpenFile {
  sys::Descriptor descriptor;
  std::uint64_t status_changed_ns = 0;
  std::chrono::steady_clock::time_point opened;
};

// One version of a file. Any thread may use it, also after a fork. A process keeps at most
// kMostKept of them open between batches, however many sources it has.
class StoredFile {
 public:
  static constexpr std::size_t kMostKept = 128;

  // A remote file has no `path`. Another host's copy has no `modified_ns`, and is held to its own.
  StoredFile(std::size_t number, std::string path, std::uint64_t size,
             std::optional<std::uint64_t> modified_ns);
  StoredFile(const StoredFile&) = delete;
  StoredFile& operator=(const StoredFile&) = delete;
  ~StoredFile();

  std::size_t number() const { return number_; }
  bool is_local() const { return !path_.empty(); }

  std::shared_ptr<const OpenFile> open(std::chrono::steady_clock::time_point now) const;

  // Throws unless what has been read from `file` so far is of this version.
  void verify(const OpenFile& file) const;

 private:
  std::shared_ptr<const OpenFile> open_anew() const;
  std::uint64_t compare(const sys::Descriptor& descriptor) const;

  std::size_t number_;
  std::string path_;
  std::uint64_t size_;
  mutable std::atomic<std::uint64_t> modified_ns_;
  std::uint64_t serial_;
};

}  // namespace feedline::pipeline::tokens
