#include "pipeline/render/image_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>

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

ImageFile read_image_file(const std::filesystem::path& path, const std::optional<FileStamp>& known,
                          Scratch& scratch, std::int64_t most_bytes) {
  struct stat status {};
  if (known && ::stat(path.c_str(), &status) == 0 && stamp_of(status) == *known)
    return {*known, {}};

  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  const sys::Descriptor file(
      sys::checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "cannot open it"));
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
