#include <dlfcn.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <charconv>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

// Preloaded into an executor's interpreter, this answers the request for the random bytes that key
// the hashes of strings with the trainer's. Python has no other way to be given them. It asks
// through getrandom() or syscall(), depending on the C library that it was built against.
namespace {

constexpr std::size_t kSecretBytes = 24;
constexpr const char* kVariable = "FEEDLINE_HASH_SECRET";

std::atomic<bool> has_answered;
// Not a local static, whose guard would call syscall().
std::atomic<void*> next_syscall;

// Allocators ask for random bytes earlier, but not for this many.
bool answer(void* buffer, std::size_t size) {
  if (size != kSecretBytes || has_answered.exchange(true)) return false;
  const char* digits = std::getenv(kVariable);
  if (digits == nullptr || std::strlen(digits) != 2 * size) return false;
  for (std::size_t at = 0; at < size; ++at, digits += 2) {
    std::from_chars(digits, digits + 2, static_cast<unsigned char*>(buffer)[at], 16);
  }
  return true;
}

template <class... Words>
long pass_on(long number, Words... words) {
  if (next_syscall == nullptr) next_syscall = ::dlsym(RTLD_NEXT, "syscall");
  return reinterpret_cast<long (*)(long, ...)>(next_syscall.load())(number, words...);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ssize_t getrandom(void* buffer, std::size_t size, unsigned flags) {
  if (answer(buffer, size)) return static_cast<ssize_t>(size);
  return pass_on(SYS_getrandom, buffer, size, flags);
}

// Like the C library's, it takes six arguments whatever the caller gave.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name,readability-redundant-declaration)
long syscall(long number, ...) noexcept {
  std::va_list list;
  va_start(list, number);
  std::array<void*, 6> words{};
  for (void*& word : words) word = va_arg(list, void*);  // NOLINT(clang-analyzer-valist.*)
  va_end(list);
  if (number == SYS_getrandom && answer(words[0], reinterpret_cast<std::size_t>(words[1]))) {
    return kSecretBytes;
  }
  return pass_on(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

}  // extern "C"
#pragma GCC visibility pop
