#include "actors/system/host_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <map>
#include <system_error>
#include <vector>

namespace feedline::sys {
namespace {

namespace fs = std::filesystem;

// MADV_POPULATE_WRITE, which the headers of an old system lack. Linux before 5.14 refuses it.
constexpr int kPopulateWrite = 23;

bool is_ours(const struct stat& status) { return status.st_uid == ::geteuid(); }

// Processes and their descriptors come and go meanwhile, so no failure here is an error.
std::vector<fs::path> entries(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

std::string target_of(const fs::path& link) {
  std::error_code ignored;
  return fs::read_symlink(link, ignored);
}

std::string link_to(const Descriptor& file) {
  return "/proc/self/fd/" + std::to_string(file.get());
}

// The names end with the times of their making, in digits of one width, so the oldest is the least.
Descriptor oldest(Descriptor own, const std::string& prefix) {
  std::multimap<std::string, fs::path> links;
  for (const fs::path& process : entries("/proc")) {
    struct stat status {};
    if (::stat(process.c_str(), &status) != 0 || !is_ours(status)) continue;
    for (const fs::path& link : entries(process / "fd")) {
      if (std::string name = target_of(link); name.starts_with(prefix)) links.emplace(name, link);
    }
  }
  const std::string own_name = target_of(link_to(own));
  for (const auto& [name, link] : links) {
    // Others may be about to open it by this number, so it must not move to another.
    if (name == own_name) break;
    // The number may have been reused, so what it leads to is checked before it is really opened.
    const Descriptor held(::open(link.c_str(), O_PATH | O_CLOEXEC));
    struct stat status {};
    if (::fstat(held.get(), &status) != 0 || !is_ours(status) || target_of(link_to(held)) != name)
      continue;
    if (Descriptor file(::open(link_to(held).c_str(), O_RDWR | O_CLOEXEC)); file) return file;
  }
  return own;
}

std::string stem_of(const std::string& name, std::size_t bytes) {
  return "feedline-" + name + "-" + std::to_string(bytes) + "-";
}

}  // namespace

Descriptor HostMemory::claim(const std::string& name, std::size_t bytes) {
  const auto now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
  const std::string own = stem_of(name, bytes) + std::to_string(now.count());
  return Descriptor(checked(::memfd_create(own.c_str(), MFD_CLOEXEC), "creating shared memory"));
}

HostMemory::HostMemory(const std::string& name, std::size_t bytes) {
  const std::string action = "reserving " + std::to_string(bytes) + " bytes of shared memory";
  // Past this limit the kernel sends a signal that kills.
  if (rlimit size{}; ::getrlimit(RLIMIT_FSIZE, &size) == 0 && bytes > size.rlim_cur) {
    throw std::system_error(EFBIG, std::generic_category(), action);
  }
  file_ = oldest(claim(name, bytes), "/memfd:" + stem_of(name, bytes));
  checked(::ftruncate(file_.get(), static_cast<off_t>(bytes)), action);
  void* const address = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (address == MAP_FAILED) throw_errno(action);
  bytes_ = {static_cast<std::byte*>(address), bytes};
}

bool HostMemory::prepare(std::size_t offset, std::size_t bytes) const {
  const std::size_t before = offset % static_cast<std::size_t>(::getpagesize());
  return ::madvise(&bytes_[offset - before], before + bytes, kPopulateWrite) == 0 ||
         (errno != ENOMEM && errno != EFAULT);
}

HostMemory::~HostMemory() { ::munmap(bytes_.data(), bytes_.size()); }

}  // namespace feedline::sys
