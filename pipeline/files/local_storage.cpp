#include "pipeline/files/local_storage.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <stdexcept>

#include "actors/protocol/random.hpp"
#include "actors/system/descriptor.hpp"

namespace feedline::pipeline {

namespace {

FileStamp stamp_of(const struct stat& status) {
  const auto nanoseconds = [](timespec time) {
    return static_cast<std::int64_t>(std::uint64_t{1'000'000'000} * time.tv_sec + time.tv_nsec);
  };
  return {status.st_ino, status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

}  // namespace

std::uint64_t FileStamp::fingerprint() const {
  std::uint64_t mixed = inode;
  for (const std::int64_t field : {bytes, modified_ns, changed_ns}) {
    mixed = protocol::derive_seed(mixed, static_cast<std::uint64_t>(field));
  }
  return mixed;
}

// Some keep whole seconds, or pairs of them, and the others the kernel's tick.
bool FileStamp::is_within_a_clock_step() const {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds changed(changed_ns);
  const auto age = std::chrono::system_clock::now().time_since_epoch() - changed;
  return std::chrono::abs(age) < (changed % 1s == 0s ? 2000ms : 20ms);
}

std::optional<FileStamp> stamp_of(const std::filesystem::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(stamp_of(status)) : std::nullopt;
}

ImageFile read_local_file(const std::filesystem::path& path, const std::optional<FileStamp>& known,
                          Scratch& scratch, std::int64_t most_bytes) {
  if (known && stamp_of(path) == known) return {*known, {}};

  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  const sys::Descriptor file(
      sys::checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "cannot open it"));
  struct stat status {};
  sys::checked(::fstat(file.get(), &status), "cannot read it");
  if (!S_ISREG(status.st_mode)) throw std::runtime_error("it is not a regular file");
  if (status.st_size > kMaxFileBytes) {
    throw std::runtime_error(
        fmt::format("it has {} bytes, over the limit of {}", status.st_size, kMaxFileBytes));
  }
  if (status.st_size > most_bytes) return {stamp_of(status), {}};

  const auto size = static_cast<std::size_t>(status.st_size);
  std::uint8_t* const data = scratch.reserve(size);
  for (std::size_t got = 0; got < size;) {
    const ssize_t more = TEMP_FAILURE_RETRY(::read(file.get(), data + got, size - got));
    if (sys::checked(more, "cannot read it") == 0) throw_truncated();
    got += more;
  }
  return {stamp_of(status), Bytes(data, size)};
}

}  // namespace feedline::pipeline
