#pragma once

#include <functional>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/runtime/network.hpp"
#include "actors/system/process.hpp"

namespace feedline::runtime {

// What a private pool's programs inherit from the trainer. The lifeline is a socket that ends when
// the trainer replaces itself by exec, which its pid does not show.
inline constexpr int kListenerFd = sys::kFirstInheritedFd;
inline constexpr int kLifelineFd = sys::kFirstInheritedFd + 1;

// Runs a core as the whole of a program, until SIGTERM or the end of the trainer that started it.
class Service {
 public:
  Service(protocol::Core& core, int trainer_pid);

  Network& network() { return network_; }
  void run();

 private:
  void handle(protocol::Event event);

  protocol::Core& core_;
  int trainer_pid_;
  EventLoop loop_;
  Network network_;
};

// A program's main(): runs `body`, logging under `name`, and turns an exception into exit status 1.
int run_program(const std::string& name, const std::function<int()>& body);

}  // namespace feedline::runtime
