#include "actors/runtime/key_probe.hpp"

#include <sodium.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "actors/runtime/tcp_socket.hpp"

namespace feedline::runtime {
namespace {

using namespace std::string_view_literals;

// A signature and a version, then the mechanism and zeros.
constexpr std::string_view kGreetingHead = "\xff\0\0\0\0\0\0\0\0\x7f\x03\0"sv;
constexpr std::string_view kMechanism = "CURVE\0"sv;
constexpr std::size_t kGreetingBytes = 64;

// A command's flags, its size and its name.
constexpr std::string_view kHelloHead = "\x04\xc8\x05HELLO";
constexpr std::string_view kWelcomeHead = "\x04\xa8\x07WELCOME";

std::string greeting() {
  std::string bytes = std::string(kGreetingHead).append(kMechanism);
  bytes.resize(kGreetingBytes);
  return bytes;
}

// Zeros in a box that only the listener's secret opens, from a key pair that is used once.
std::string hello(const PoolKey::Bytes& listener) {
  constexpr std::size_t kPaddingBytes = 72;
  constexpr std::string_view kNoncePrefix = "CurveZMQHELLO---";
  PoolKey::Pair own;
  ::crypto_box_keypair(own.public_key.data(), own.secret.data());
  std::array<std::uint8_t, crypto_box_NONCEBYTES> nonce{};
  std::ranges::copy(kNoncePrefix, nonce.begin());
  nonce.back() = 1;
  const std::array<std::uint8_t, 64> zeros{};
  std::array<std::uint8_t, sizeof zeros + crypto_box_MACBYTES> box{};
  if (::crypto_box_easy(box.data(), zeros.data(), zeros.size(), nonce.data(), listener.data(),
                        own.secret.data()) != 0) {
    throw std::runtime_error("the key cannot be used");
  }
  return std::string(kHelloHead)
      .append("\x01\0"sv)  // CURVE's version.
      .append(kPaddingBytes, '\0')
      .append(own.public_key.begin(), own.public_key.end())
      .append(nonce.begin() + kNoncePrefix.size(), nonce.end())
      .append(box.begin(), box.end());
}

}  // namespace

KeyProbe::KeyProbe(EventLoop& loop, const sys::TcpAddress& numeric, const PoolKey& key,
                   std::function<void(Verdict)> handler)
    : hello_(hello(key.listener.public_key)),
      handler_(std::move(handler)),
      socket_(start_connecting(numeric)) {
  watching_ = loop.watch(socket_.get(), EventLoop::Ready::kToWrite, [this, &loop] {
    watching_.reset();
    write(greeting());
    watching_ = loop.watch(socket_.get(), EventLoop::Ready::kToRead, [this] { read(); });
  });
}

// So little always fits, and a failure shows at the next read.
void KeyProbe::write(const std::string& bytes) {
  ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

void KeyProbe::read() {
  std::array<char, 256> buffer{};
  const ssize_t size = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
  const bool had_greeted = heard_.size() >= kGreetingBytes;
  if (size <= 0) return finish(had_greeted ? Verdict::kRejected : Verdict::kNoGreeting);

  const std::string_view heard = heard_.append(buffer.data(), static_cast<std::size_t>(size));
  if (heard.front() != kGreetingHead.front()) return finish(Verdict::kForeign);
  if (heard.size() < kGreetingBytes) return;
  if (!heard.substr(kGreetingHead.size()).starts_with(kMechanism)) return finish(Verdict::kForeign);
  // Any sooner, and a listener that rejects it would hang up with its greeting unsent.
  if (!had_greeted) write(hello_);
  const std::string_view reply = heard.substr(kGreetingBytes);
  if (reply.size() < kWelcomeHead.size()) return;
  finish(reply.starts_with(kWelcomeHead) ? Verdict::kAccepted : Verdict::kRejected);
}

void KeyProbe::finish(Verdict verdict) {
  watching_.reset();
  std::exchange(handler_, nullptr)(verdict);
}

}  // namespace feedline::runtime
