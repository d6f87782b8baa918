#include <CLI/CLI.hpp>

#include "actors/runtime/service.hpp"
#include "actors/runtime/zmq_links.hpp"
#include "broker/core/broker_core.hpp"

int main(int argc, char** argv) {
  using namespace feedline;
  return runtime::run_program("feedline-broker", [&] {
    CLI::App app("The broker of a loader's private pool. The loader starts it.");
    int trainer_pid = 0;
    app.add_option("--trainer-pid", trainer_pid)->required()->group("");
    CLI11_PARSE(app, argc, argv);

    broker::BrokerCore core;
    runtime::Service service(core, trainer_pid);
    const auto accepting = runtime::accept_zmq_links(service.network(), runtime::kListenerFd);
    service.run();
    return 0;
  });
}
