#include <CLI/CLI.hpp>

#include "actors/runtime/service.hpp"
#include "actors/runtime/wire_link.hpp"
#include "broker/core/broker_core.hpp"
#include "broker/relay.hpp"

namespace feedline::broker {
namespace {

using protocol::frame::Opening;
using runtime::Wire;

// The relay's way to a worker on this host. Its port is not used.
constexpr const char* kOwnHost = "tcp://127.0.0.1:1";

struct Options {
  std::string listen = "tcp://127.0.0.1:7450";
  std::string key_file;
  std::string metrics_port;
  int trainer_pid = 0;
};

void serve_trainer(int trainer_pid) {
  BrokerCore core;
  runtime::Service service;
  service.follow_trainer(trainer_pid);
  runtime::Network& network = service.network();
  const auto accepting = runtime::accept_ipc_wires(
      network.loop(), runtime::kListenerFd,
      [&](std::shared_ptr<Wire> wire, const Opening&) { accept_wire(network, std::move(wire)); });
  service.run(core);
}

void serve_pool(const Options& options) {
  const auto address = sys::TcpAddress::parse(options.listen, "--listen", 0);
  const auto key = runtime::PoolKey::read(options.key_file);
  const sys::TcpAddress numeric = runtime::look_up_own(address);
  BrokerCore core;
  runtime::Service service;
  runtime::Network& network = service.network();
  Relay relay(network.loop(), key);
  service.serve_metrics(options.metrics_port, [&] {
    protocol::MetricValues metrics = core.metrics();
    metrics.push_back(relay.reading());
    return metrics;
  });
  const auto listener = runtime::accept_tcp_wires(
      network.loop(), numeric, key, [&](const std::shared_ptr<Wire>& wire, const Opening& opening) {
        if (opening.relay_to.empty()) {
          accept_wire(network, wire);
        } else if (core.has_worker_at(opening.relay_to)) {
          relay.connect(wire, runtime::locate_worker(opening.relay_to, kOwnHost));
        } else {
          wire->send_last_frame(protocol::frame::kClose, "the broker knows no such worker");
        }
      });
  runtime::log(
      {"listening on " + sys::TcpAddress{address.host, listener.address.port}.text(), false});
  service.run(core);
}

}  // namespace
}  // namespace feedline::broker

int main(int argc, char** argv) {
  using namespace feedline;
  return runtime::run_program("feedline broker", [&] {
    CLI::App app("Shares out the trainers' tasks among a pool's workers.", "feedline broker");
    broker::Options options;
    app.add_option("--listen", options.listen, "Where to listen; 0.0.0.0 means every address")
        ->type_name("tcp://HOST:PORT")
        ->capture_default_str();
    app.add_option("--key-file", options.key_file, "The pool's secret, from `feedline keygen`")
        ->type_name("FILE")
        ->envname(runtime::kKeyFileVariable);
    app.add_option("--metrics-port", options.metrics_port, "Where to serve Prometheus metrics")
        ->type_name("[HOST:]PORT")
        ->envname("FEEDLINE_METRICS_PORT");
    app.add_option("--trainer-pid", options.trainer_pid)->group("");
    CLI11_PARSE(app, argc, argv);

    if (options.trainer_pid != 0) {
      broker::serve_trainer(options.trainer_pid);
    } else {
      broker::serve_pool(options);
    }
    return 0;
  });
}
