#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <thread>

#include "actors/runtime/channel_link.hpp"
#include "actors/runtime/service.hpp"
#include "actors/runtime/wire_link.hpp"
#include "actors/system/host.hpp"
#include "actors/system/unix_socket.hpp"
#include "worker/core/worker_core.hpp"
#include "worker/executor_link.hpp"
#include "worker/listening.hpp"

namespace feedline::worker {
namespace {

using protocol::Time;

struct Options {
  WorkerConfig config;
  std::string listen;
  std::string advertise;
  std::string key_file;
  std::string metrics_port;
  double idle_seconds = 0;
  std::vector<std::string> python;
  int trainer_pid = 0;
};

std::filesystem::path native_executor() {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("feedline-executor");
}

void serve_trainer(Options options) {
  options.config.own_endpoint =
      std::string(runtime::kUnixScheme) + sys::socket_name(runtime::kListenerFd);
  WorkerCore core(options.config);
  ExecutorTransport executors(native_executor(), std::nullopt);
  runtime::Service service;
  service.follow_trainer(options.trainer_pid);
  add_wire_transport(service.network(), std::nullopt);
  const auto reaping =
      executors.add_to(service.network(), [&](auto bytes) { core.note_memory(bytes); });
  const auto accepting = runtime::accept_unix_links(service.network(), runtime::kListenerFd);
  service.run(core);
}

// A worker may start before its broker's name exists. False if it has been idle too long.
bool find_route(Listening& listening, const sys::TcpAddress& broker, Time idle_limit) {
  // A container's first process ignores the signals for which it has no handler.
  for (const int number : {SIGTERM, SIGINT}) std::signal(number, [](int) { std::_Exit(0); });
  const Time start = sys::now();
  for (bool is_first = true; idle_limit == Time{} || sys::now() - start < idle_limit;
       is_first = false) {
    try {
      listening.complete(broker);
      return true;
    } catch (const std::runtime_error& error) {
      if (is_first)
        runtime::log({"waiting for the broker at " + broker.text() + ": " + error.what()});
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
  return false;
}

void serve_pool(Options options) {
  WorkerConfig& config = options.config;
  const auto broker = sys::TcpAddress::parse(config.broker_endpoint, "--broker");
  Listening listening(options.listen, options.advertise);
  const auto key = runtime::PoolKey::read(options.key_file);
  if (!find_route(listening, broker, Time(options.idle_seconds))) return;

  ExecutorTransport executors(native_executor(), options.python);
  runtime::Service service;
  runtime::Network& network = service.network();
  const auto accepting = listening.open([&](const sys::TcpAddress& address) {
    return runtime::accept_tcp_wires(
        network.loop(), address, key,
        [&](std::shared_ptr<runtime::Wire> wire, const protocol::frame::Opening&) {
          accept_wire(network, std::move(wire), runtime::receive_part);
        });
  });
  config.own_endpoint = listening.advertised().text();
  config.is_shared = true;
  config.idle_limit_ticks =
      static_cast<int>(std::ceil(Time(options.idle_seconds) / protocol::kTickPeriod));
  WorkerCore core(config);
  add_wire_transport(network, key);
  const auto reaping = executors.add_to(network, [&](auto bytes) { core.note_memory(bytes); });
  service.serve_metrics(options.metrics_port, [&] { return core.metrics(); });
  runtime::log({"listening on " + listening.own().text() + ", with " +
                    std::to_string(config.executors) + " executor(s)",
                false});
  Advertiser advertiser(core, listening, config.broker_endpoint);
  service.run(advertiser);
}

}  // namespace
}  // namespace feedline::worker

int main(int argc, char** argv) {
  using namespace feedline;
  return runtime::run_program("feedline worker", [&] {
    CLI::App app("Makes batches for a pool's trainers, on this host's CPUs.", "feedline worker");
    worker::Options options;
    worker::WorkerConfig& config = options.config;
    config.incarnation = sys::random_id();
    config.executors = sys::available_resources().cpus;
    config.name = sys::process_name();
    app.add_option("--broker", config.broker_endpoint, "The broker's address")
        ->type_name("tcp://HOST:PORT")
        ->envname("FEEDLINE_BROKER")
        ->required();
    app.add_option("--executors", config.executors,
                   "How many tasks to run at once; by default one for each CPU that it may use")
        ->check(CLI::Range(1, 1 << 16).description(""))
        ->type_name("N");
    app.add_option("--listen", options.listen,
                   "Where trainers connect; by default any port, on the route to the broker")
        ->type_name("tcp://HOST:PORT");
    app.add_option("--advertise", options.advertise, "What trainers dial, if that differs")
        ->type_name("HOST|tcp://HOST:PORT");
    app.add_option("--exit-when-idle", options.idle_seconds, "Exit after this long with no job")
        ->check(CLI::Range(0.001, 1e8).description(""))
        ->type_name("SECONDS");
    app.add_option("--key-file", options.key_file, "The pool's secret, from `feedline keygen`")
        ->type_name("FILE")
        ->envname(runtime::kKeyFileVariable);
    app.add_option("--metrics-port", options.metrics_port, "Where to serve Prometheus metrics")
        ->type_name("[HOST:]PORT")
        ->envname("FEEDLINE_METRICS_PORT");
    app.add_option("--python-word", options.python)->group("")->allow_extra_args(false);
    app.add_option("--trainer-pid", options.trainer_pid)->group("");
    CLI11_PARSE(app, argc, argv);

    (options.trainer_pid != 0 ? worker::serve_trainer : worker::serve_pool)(options);
    return 0;
  });
}
