#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "actors/protocol/events.hpp"
#include "actors/runtime/metrics_endpoint.hpp"
#include "actors/runtime/network.hpp"
#include "actors/system/process.hpp"
#include "actors/system/tcp_address.hpp"

namespace feedline::runtime {

// What a private pool's programs inherit from the trainer. The lifeline is a socket that ends when
// the trainer replaces itself by exec, which its pid does not show.
inline constexpr int kListenerFd = sys::kFirstInheritedFd;
inline constexpr int kLifelineFd = sys::kFirstInheritedFd + 1;

// The loop, the network and the log of a program that runs one core.
class Service {
 public:
  Service();

  Network& network() { return network_; }

  // For a private pool: the program ends with the trainer that started it and on no signal but
  // SIGKILL, and logs only warnings.
  void follow_trainer(int trainer_pid);

  // Unless `port` is empty, serves /livez, /readyz, and what `read` gave at the latest tick.
  void serve_metrics(const std::string& port, std::function<protocol::MetricValues()> read);

  // Until the core exits. Throws std::runtime_error if that is with an error.
  void run(protocol::Core& core);

 private:
  // As of the latest tick.
  struct Report {
    protocol::MetricValues metrics;
    std::string unready_reason = "it is starting";
    protocol::Time time{};
  };

  void handle(protocol::Event event);
  Report report();

  protocol::Core* core_ = nullptr;
  std::string error_;
  EventLoop loop_;
  Network network_;
  sys::Descriptor trainer_;
  std::vector<EventLoop::Registration> registrations_;

  std::mutex mutex_;  // Guards the report.
  Report report_;
  std::shared_ptr<void> endpoint_;
};

// A program's main(): runs `body`, logging under `name`, and turns an exception into exit status 1.
int run_program(const std::string& name, const std::function<int()>& body);

// The numeric form of --listen. Call it before making a Service, which would leave Ctrl-C waiting
// for the name server. Throws std::runtime_error.
sys::TcpAddress look_up_own(const sys::TcpAddress& address);

void log(const protocol::Notice& notice);

}  // namespace feedline::runtime
