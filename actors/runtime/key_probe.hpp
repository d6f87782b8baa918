#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "actors/runtime/event_loop.hpp"
#include "actors/runtime/pool_key.hpp"
#include "actors/system/descriptor.hpp"
#include "actors/system/tcp_address.hpp"

namespace feedline::runtime {

// Finds out why a handshake failed. A listener with another key hangs up, as does a proxy with
// nothing behind it, and ZeroMQ reports both alike. So this takes the handshake's first two steps
// on a connection of its own: the greeting (ZeroMQ's RFC 23) and CURVE's HELLO (RFC 26).
class KeyProbe {
 public:
  enum class Verdict : std::uint8_t {
    kNoGreeting,  // It hung up first, or could not be reached.
    kForeign,     // It does not speak ZeroMQ's protocol.
    kRejected,    // It greeted, and then did not take the key.
    kAccepted,
  };

  // Calls `handler` once, later, which may destroy the probe. It waits for as long as it lives.
  // Throws std::runtime_error if the connection fails at once.
  KeyProbe(EventLoop& loop, const sys::TcpAddress& numeric, const PoolKey& key,
           std::function<void(Verdict)> handler);
  KeyProbe(const KeyProbe&) = delete;
  KeyProbe& operator=(const KeyProbe&) = delete;

 private:
  void write(const std::string& bytes);
  void read();
  void finish(Verdict verdict);

  std::string hello_;
  std::function<void(Verdict)> handler_;
  std::string heard_;
  sys::Descriptor socket_;
  EventLoop::Registration watching_;
};

}  // namespace feedline::runtime
