#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "actors/runtime/event_loop.hpp"
#include "actors/system/process.hpp"

namespace feedline::client {

// The broker and the worker that a trainer runs for itself, started again whenever they die. The
// trainer keeps their listening sockets, so peers can dial before they are up and no other user can
// take an address while they are down.
class PrivatePool {
 public:
  // `is_permanent` is set once a program keeps dying as soon as it starts.
  using DeathHandler = std::function<void(const std::string& message, bool is_permanent)>;

  PrivatePool(runtime::EventLoop& loop, DeathHandler on_death);
  ~PrivatePool();

  std::string broker_endpoint() const;

  // Starts whichever is not running.
  void tick();

 private:
  struct Program {
    explicit Program(std::string program_name);

    std::string name;
    sys::Descriptor listener;
    std::vector<std::string> arguments;
    std::optional<sys::Process> process;
    runtime::EventLoop::Registration watching;
    int ticks_alive = 0;
    int early_deaths = 0;
  };

  void start(Program& program);
  void handle_exit(Program& program);

  runtime::EventLoop& loop_;
  DeathHandler on_death_;
  std::pair<sys::Descriptor, sys::Descriptor> lifeline_;
  Program broker_;
  Program worker_;
};

}  // namespace feedline::client
