#include "actors/runtime/pool_key.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <string_view>

#include "actors/system/descriptor.hpp"

namespace feedline::runtime {
namespace {

constexpr std::string_view kMark = "feedline-key-v";
constexpr std::string_view kVersion = "1:";
constexpr std::size_t kMaxFileBytes = 4096;
constexpr int kBase64 = sodium_base64_VARIANT_ORIGINAL;

void start_sodium() {
  if (::sodium_init() < 0) throw std::runtime_error("libsodium could not start");
}

[[noreturn]] void refuse(const std::string& path, std::string_view fault) {
  throw std::runtime_error(fmt::format(
      "the key file {:?} {}; copy the pool's own, or make one for a new pool with `feedline keygen "
      "FILE`",
      path, fault));
}

std::string read_text(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for ever.
  const sys::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(kMaxFileBytes + 1, '\0');
  const ssize_t size = file ? TEMP_FAILURE_RETRY(::read(file.get(), text.data(), text.size())) : -1;
  if (size < 0) refuse(path, fmt::format("cannot be read: {}", std::strerror(errno)));
  text.resize(static_cast<std::size_t>(size));
  if (text.size() > kMaxFileBytes) refuse(path, fmt::format("is over {} bytes", kMaxFileBytes));
  std::erase(text, '\0');  // All that UTF-16 adds to ASCII.
  return text;
}

PoolKey::Pair derive(const PoolKey::Bytes& secret, std::uint64_t number) {
  PoolKey::Pair pair;
  ::crypto_kdf_derive_from_key(pair.secret.data(), pair.secret.size(), number, "feedline",
                               secret.data());
  ::crypto_scalarmult_base(pair.public_key.data(), pair.secret.data());
  return pair;
}

}  // namespace

PoolKey PoolKey::read(const std::string& path) {
  if (path.empty()) {
    throw std::runtime_error(
        fmt::format("a pool needs its key: set {} to the file that `feedline keygen FILE` wrote",
                    kKeyFileVariable));
  }
  start_sodium();
  const std::string text = read_text(path);
  const std::size_t mark = text.find(kMark);
  if (mark == std::string::npos) refuse(path, "holds no feedline key");
  if (mark != text.rfind(kMark)) refuse(path, "holds more than one key");
  const std::string_view rest = std::string_view(text).substr(mark + kMark.size());
  if (!rest.starts_with(kVersion)) refuse(path, "is damaged, or needs a later version of feedline");

  Bytes secret{};
  std::size_t size = 0;
  const char* end = nullptr;
  if (::sodium_base642bin(secret.data(), secret.size(), rest.data() + kVersion.size(),
                          rest.size() - kVersion.size(), " \t", &size, &end, kBase64) != 0 ||
      size != secret.size()) {
    refuse(path, "is damaged");
  }
  return {derive(secret, 1), derive(secret, 2)};
}

void PoolKey::write_new(const std::string& path) {
  start_sodium();
  Bytes secret{};
  ::randombytes_buf(secret.data(), secret.size());
  std::array<char, sodium_base64_ENCODED_LEN(sizeof secret, kBase64)> digits{};
  ::sodium_bin2base64(digits.data(), digits.size(), secret.data(), secret.size(), kBase64);
  const std::string line = fmt::format("{}{}{}\n", kMark, kVersion, digits.data());

  const sys::Descriptor file(
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file && errno == EEXIST) {
    throw std::runtime_error(fmt::format(
        "{:?} exists, and a pool may be using it; delete it first, or choose another name", path));
  }
  if (!file || ::write(file.get(), line.data(), line.size()) != std::ssize(line) ||
      ::fsync(file.get()) != 0) {
    const std::string cause = std::strerror(errno);
    if (file) ::unlink(path.c_str());
    throw std::runtime_error(fmt::format("cannot write {:?}: {}", path, cause));
  }
}

}  // namespace feedline::runtime
