#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "actors/runtime/event_loop.hpp"
#include "actors/system/tcp_address.hpp"

namespace feedline::runtime {

// Looks names up without holding up the loop. Each look-up has a thread that no one joins, since
// the C library's cannot be cancelled, and a name has one at a time.
//
// Every question starts or joins a look-up, so an address that changes is followed. The name's last
// known address stands in for one that fails or is slow.
class Resolver {
 public:
  using Clock = std::chrono::steady_clock;

  struct Answer {
    std::optional<sys::TcpAddress> numeric;
    std::string failure = {};
  };

  // How long a look-up is waited for, from its start.
  struct Timeouts {
    // If another ended within `recent`, so that a slow name server does not slow each retry.
    Clock::duration after_recent_one = std::chrono::milliseconds(100);
    Clock::duration recent = std::chrono::seconds(10);
    // Else, if an address is known. glibc gives a dead name server 5 s before it asks the next.
    Clock::duration with_old_address = std::chrono::seconds(6);
    Clock::duration with_no_address = std::chrono::seconds(30);
  };

  // `look_up` blocks, and throws std::runtime_error.
  using LookUp = std::function<sys::TcpAddress(const sys::TcpAddress&)>;

  explicit Resolver(EventLoop& loop) : Resolver(loop, &sys::TcpAddress::numeric, {}) {}
  Resolver(EventLoop& loop, LookUp look_up, const Timeouts& timeouts)
      : loop_(loop), look_up_(std::move(look_up)), timeouts_(timeouts) {}

  // Calls `handler` once, later, on the loop. The result may outlive the resolver.
  [[nodiscard]] EventLoop::Registration find(const sys::TcpAddress& address,
                                             std::function<void(const Answer&)> handler);

 private:
  class Name;

  EventLoop& loop_;
  LookUp look_up_;
  Timeouts timeouts_;
  std::map<std::string, std::shared_ptr<Name>> names_;
};

}  // namespace feedline::runtime
