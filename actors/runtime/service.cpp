#include "actors/runtime/service.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "actors/system/host.hpp"

namespace feedline::runtime {

Service::Service(protocol::Core& core, int trainer_pid)
    : core_(core),
      trainer_pid_(trainer_pid),
      network_(loop_, [this](protocol::Event event) { handle(std::move(event)); }) {}

void Service::run() {
  const sys::Descriptor trainer = sys::watch_parent(trainer_pid_);
  const auto stop = [this] { loop_.stop(); };
  const auto watching_death = loop_.watch(trainer.get(), EventLoop::Ready::kToRead, stop);
  const auto watching_exec = loop_.watch(kLifelineFd, EventLoop::Ready::kToRead, stop);
  const auto ticking = loop_.every(protocol::kTickPeriod, [&] { handle(protocol::Tick{}); });
  loop_.stop_on_signal(SIGTERM);
  handle(protocol::Tick{});
  loop_.run();
}

void Service::handle(protocol::Event event) {
  if (const auto* loss = std::get_if<protocol::LinkDown>(&event);
      loss != nullptr && loss->faulted) {
    spdlog::warn("dropped a connection: {}", loss->reason);
  }
  network_.apply(core_.handle(std::move(event), sys::now()));
}

int run_program(const std::string& name, const std::function<int()>& body) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(name));
  try {
    sys::raise_open_file_limit();
    return body();
  } catch (const std::exception& error) {
    spdlog::error("{}", error.what());
    return 1;
  }
}

}  // namespace feedline::runtime
