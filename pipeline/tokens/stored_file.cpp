#include "pipeline/tokens/stored_file.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include <array>
#include <mutex>

namespace feedline::pipeline::tokens {
namespace {

// A descriptor does not show that a folder above its file was moved, nor always what another host
// of a network file system has done.
constexpr std::chrono::seconds kKeptFor{1};
constexpr std::uint64_t kNotSeen = ~std::uint64_t{0};

struct Kept {
  std::uint64_t serial = 0;
  std::shared_ptr<const OpenFile> file;
};

struct KeptFiles {
  std::mutex mutex;
  std::array<Kept, StoredFile::kMostKept> places;

  Kept& place_of(std::uint64_t serial) { return places[serial % places.size()]; }
};

// Never destroyed, since threads may read while the process exits.
KeptFiles& kept_files() {
  static KeptFiles* const files = [] {
    // A child may go on to close every descriptor, and give the numbers to other files.
    ::pthread_atfork([] { kept_files().mutex.lock(); }, [] { kept_files().mutex.unlock(); },
                     [] {
                       kept_files().places.fill({});
                       kept_files().mutex.unlock();
                     });
    return new KeptFiles;
  }();
  return *files;
}

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last{0};
  kept_files();  // Made before any thread reads, so that no fork finds it half made.
  return ++last;
}

std::uint64_t nanoseconds(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
         static_cast<std::uint64_t>(time.tv_nsec);
}

}  // namespace

StoredFile::StoredFile(std::size_t number, std::string path, std::uint64_t size,
                       std::optional<std::uint64_t> modified_ns)
    : number_(number),
      path_(std::move(path)),
      size_(size),
      modified_ns_(modified_ns.value_or(kNotSeen)),
      serial_(next_serial()) {}

StoredFile::~StoredFile() {
  const std::lock_guard lock(kept_files().mutex);
  if (Kept& kept = kept_files().place_of(serial_); kept.serial == serial_) kept = {};
}

std::shared_ptr<const OpenFile> StoredFile::open(std::chrono::steady_clock::time_point now) const {
  {
    const std::lock_guard lock(kept_files().mutex);
    const Kept& kept = kept_files().place_of(serial_);
    if (kept.serial == serial_ && now - kept.file->opened < kKeptFor) return kept.file;
  }
  return open_anew();
}

void StoredFile::verify(const OpenFile& file) const {
  try {
    // Removing, renaming or replacing a file changes its status, so then the path is asked.
    if (compare(file.descriptor) != file.status_changed_ns) open_anew();
  } catch (const FileFault&) {
    // The right version may be put back.
    const std::lock_guard lock(kept_files().mutex);
    if (Kept& kept = kept_files().place_of(serial_); kept.serial == serial_) kept = {};
    throw;
  }
}

std::shared_ptr<const OpenFile> StoredFile::open_anew() const {
  auto file = std::make_shared<OpenFile>();
  // Opening a pipe would wait for a writer.
  const int descriptor = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw FileFault(number_, errno);
  file->descriptor = sys::Descriptor(descriptor);
  file->status_changed_ns = compare(file->descriptor);
  file->opened = std::chrono::steady_clock::now();
  Kept other{serial_, file};  // The file that it displaces is closed outside the lock.
  const std::lock_guard lock(kept_files().mutex);
  std::swap(kept_files().place_of(serial_), other);
  return file;
}

// Gives when the file's status last changed, or 0 if it has no name any more.
std::uint64_t StoredFile::compare(const sys::Descriptor& descriptor) const {
  struct stat status {};
  if (::fstat(descriptor.get(), &status) < 0) throw FileFault(number_, errno);
  if (static_cast<std::uint64_t>(status.st_size) != size_) throw FileFault(number_, 0);
  const std::uint64_t modified = nanoseconds(status.st_mtim);
  std::uint64_t expected = kNotSeen;
  if (!modified_ns_.compare_exchange_strong(expected, modified) && expected != modified) {
    throw FileFault(number_, 0);
  }
  return status.st_nlink == 0 ? 0 : nanoseconds(status.st_ctim);
}

}  // namespace feedline::pipeline::tokens
