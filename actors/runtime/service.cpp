#include "actors/runtime/service.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "actors/runtime/tcp_socket.hpp"
#include "actors/system/host.hpp"
#include "actors/system/signals.hpp"

namespace feedline::runtime {

using namespace protocol;

Service::Service()
    : network_(loop_, {[this](Event event) { handle(std::move(event)); },
                       [](const Notice& notice) { log(notice); },
                       [this](const Exit& exit) {
                         error_ = exit.error;
                         loop_.stop();
                       }}) {
  for (const int number : {SIGTERM, SIGINT}) {
    registrations_.push_back(loop_.on_signal(number, [this] { handle(Terminate{}); }));
  }
}

void Service::follow_trainer(int trainer_pid) {
  spdlog::set_level(spdlog::level::warn);
  registrations_.clear();  // Those for SIGTERM and SIGINT.
  sys::survive_job_signals();
  sys::checked(::chdir("/"), "leaving the trainer's directory");
  trainer_ = sys::watch_parent(trainer_pid);
  for (const int fd : {trainer_.get(), kLifelineFd}) {
    registrations_.push_back(loop_.watch(fd, EventLoop::Ready::kToRead, [this] {
      registrations_.clear();
      handle(Terminate{});
    }));
  }
}

void Service::serve_metrics(const std::string& port, std::function<MetricValues()> read) {
  if (port.empty()) return;
  report_.metrics = read();
  report_.time = sys::now();
  registrations_.push_back(loop_.every(kTickPeriod, [this, read = std::move(read)] {
    const std::scoped_lock lock(mutex_);
    report_ = {read(), core_->unready_reason(), sys::now()};
  }));
  const auto stuck = [this]() -> std::string {
    const bool is_stuck = sys::now() - report().time > kSilenceLimitTicks * kTickPeriod;
    return is_stuck ? "its event loop is stuck" : "";
  };
  const auto unready = [this, stuck] {
    return stuck().empty() ? report().unready_reason : stuck();
  };
  endpoint_ =
      open_metrics_endpoint(MetricsAddress::parse(port), [this] { return report().metrics; },
                            {{"/livez", stuck}, {"/readyz", unready}});
}

Service::Report Service::report() {
  const std::scoped_lock lock(mutex_);
  return report_;
}

void Service::run(Core& core) {
  core_ = &core;
  const auto ticking = loop_.every(kTickPeriod, [&] { handle(Tick{}); });
  handle(Tick{});
  loop_.run();
  if (!error_.empty()) throw std::runtime_error(error_);
}

void Service::handle(Event event) {
  if (const auto* loss = std::get_if<LinkDown>(&event); loss != nullptr && loss->faulted) {
    log({"dropped a connection: " + loss->reason});
  }
  network_.apply(core_->handle(std::move(event), sys::now()));
}

int run_program(const std::string& name, const std::function<int()>& body) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(name));
  // A scheduler warns all of a job's processes with these, and a pool may be part of the job.
  for (const int number : {SIGUSR1, SIGUSR2, SIGXCPU}) sys::survive_job_signal(number);
  try {
    sys::raise_open_file_limit();
    return body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
    return 1;
  }
}

sys::TcpAddress look_up_own(const sys::TcpAddress& address) {
  if (is_numeric(address)) return address;
  try {
    sys::TcpAddress numeric = address.numeric();
    // Debian's /etc/hosts gives a host's own name a loopback address.
    if (is_loopback(numeric) && address.host != "localhost") {
      log({address.host + " means " + numeric.host +
           " here, which other hosts cannot reach; to serve them, give --listen " +
           sys::TcpAddress{"0.0.0.0", address.port}.text()});
    }
    return numeric;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot listen on " + address.text() + ": " + error.what() +
                             "; give --listen one of this host's addresses");
  }
}

void log(const Notice& notice) {
  spdlog::log(notice.is_warning ? spdlog::level::warn : spdlog::level::info, "{}", notice.text);
}

}  // namespace feedline::runtime
