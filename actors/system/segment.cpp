#include "actors/system/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>

namespace feedline::sys {
namespace {

void add_seals(const Descriptor& file, int extra_seals) {
  checked(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | extra_seals),
          "sealing shared memory");
}

}  // namespace

std::shared_ptr<Segment> Segment::create(std::size_t bytes) {
  Descriptor file = draft();
  checked(::ftruncate(file.get(), static_cast<off_t>(bytes)),
          "reserving " + std::to_string(bytes) + " bytes of shared memory");
  add_seals(file, 0);
  auto segment = std::make_shared<Segment>(std::move(file));
  // One call that supplies every page costs far less than a fault for each.
  segment->map(MAP_POPULATE);
  return segment;
}

std::shared_ptr<Segment> Segment::create_private(std::size_t bytes) {
  auto segment = std::make_shared<Segment>();
  void* const address =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw_errno("reserving " + std::to_string(bytes) + " bytes of memory");
  ::madvise(address, bytes, MADV_HUGEPAGE);
  segment->data_ = static_cast<std::byte*>(address);
  segment->size_ = bytes;
  return segment;
}

Descriptor Segment::draft() {
  return Descriptor(checked(::memfd_create("feedline", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                            "creating shared memory"));
}

void Segment::append(const Descriptor& draft, std::span<const std::byte> content) {
  while (!content.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(::write(draft.get(), content.data(), content.size()));
    content = content.subspan(checked(written, "filling shared memory"));
  }
}

std::shared_ptr<Segment> Segment::seal(Descriptor draft) {
  add_seals(draft, F_SEAL_WRITE);
  return std::make_shared<Segment>(std::move(draft));
}

std::shared_ptr<Segment> Segment::sealed_copy(std::span<const std::byte> content) {
  Descriptor file = draft();
  append(file, content);
  return seal(std::move(file));
}

Segment::Segment(Descriptor file) : File(std::move(file)) {
  const int seals = ::fcntl(fd(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    throw protocol::ProtocolError("an attachment is not sealed shared memory");
  }
  struct stat status {};
  checked(::fstat(fd(), &status), "measuring shared memory");
  size_ = static_cast<std::size_t>(status.st_size);
  writable_ = (seals & F_SEAL_WRITE) == 0;
}

Segment::~Segment() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

void Segment::map_and_close() {
  map();
  release();
}

void Segment::map(int extra_flags) {
  if (size_ == 0) return;
  void* const address =
      writable_ ? ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | extra_flags, fd(), 0)
                : ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE | extra_flags, fd(), 0);
  if (address == MAP_FAILED) {
    throw_errno("mapping " + std::to_string(size_) + " bytes of shared memory");
  }
  data_ = static_cast<std::byte*>(address);
}

}  // namespace feedline::sys
