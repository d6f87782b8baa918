#include <CLI/CLI.hpp>
#include <filesystem>

#include "actors/runtime/channel_link.hpp"
#include "actors/runtime/service.hpp"
#include "actors/runtime/zmq_links.hpp"
#include "actors/system/host.hpp"
#include "actors/system/unix_socket.hpp"
#include "worker/core/worker_core.hpp"
#include "worker/executor_link.hpp"

int main(int argc, char** argv) {
  using namespace feedline;
  return runtime::run_program("feedline-worker", [&] {
    CLI::App app("The worker of a loader's private pool. The loader starts it.");
    worker::WorkerConfig config;
    int trainer_pid = 0;
    app.add_option("--broker", config.broker_endpoint, "The broker's address")->required();
    app.add_option("--executors", config.executors, "How many tasks to run at once")
        ->required()
        ->check(CLI::PositiveNumber);
    app.add_option("--trainer-pid", trainer_pid)->required()->group("");
    CLI11_PARSE(app, argc, argv);

    config.incarnation = sys::random_id();
    config.own_endpoint =
        std::string(runtime::kUnixScheme) + sys::socket_name(runtime::kListenerFd);
    worker::WorkerCore core(config);
    worker::ExecutorTransport executors(
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("feedline-executor"));
    runtime::Service service(core, trainer_pid);
    runtime::add_zmq_transport(service.network());
    const auto reaping = executors.add_to(service.network());
    const auto accepting = runtime::accept_unix_links(service.network(), runtime::kListenerFd);
    service.run();
    return 0;
  });
}
