#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "actors/protocol/overloaded.hpp"
#include "actors/protocol/uplink.hpp"
#include "actors/runtime/service.hpp"
#include "actors/runtime/wire_link.hpp"
#include "actors/system/host.hpp"
#include "commands/status_report.hpp"

namespace feedline::commands {
namespace {

using namespace protocol;

struct Options {
  std::string broker;
  std::string key_file;
  bool watch = false;
  bool json = false;
};

// Asks the broker every second, and prints each answer but the first.
class StatusClient : public Core {
 public:
  explicit StatusClient(const Options& options)
      : options_(options),
        broker_(options.broker, Hello{.sender = sys::random_id(), .name = sys::process_name()}) {}

  Effects handle(Event event, Time now) override {
    Effects out;
    std::visit(Overloaded{
                   [&](Received& received) {
                     broker_.heard();
                     if (auto* const status = std::get_if<Status>(&received.message)) {
                       show(std::move(*status), now, out);
                     }
                   },
                   [&](const LinkDown& loss) {
                     if (!broker_.is(loss.link)) return;
                     broker_.lost(loss);
                     has_failed_ = true;
                   },
                   [&](Tick) { tick(out); },
                   [&](Terminate) { out.emplace_back(Exit{}); },
               },
               event);
    return out;
  }

 private:
  static constexpr int kTicksPerQuestion = 4;

  void tick(Effects& out) {
    const std::optional<Outage> outage = broker_.outage();
    if (outage && (outage->is_permanent || (has_failed_ && !options_.watch))) {
      out.emplace_back(Exit{outage->message});
    } else if (!std::exchange(is_outaged_, outage.has_value()) && outage && options_.watch) {
      out.emplace_back(Notice{outage->message});
    }
    if (broker_.tick(last_link_, out) || ++ticks_ == kTicksPerQuestion) {
      ticks_ = 0;
      broker_.send(AskStatus{}, out);
    }
  }

  void show(Status status, Time now, Effects& out) {
    for (auto& worker : status.workers) {
      worker.endpoint = runtime::locate_worker(worker.endpoint, options_.broker);
    }
    const auto earlier = std::exchange(previous_, std::pair(status, now));
    if (!earlier) return;
    const StatusReport report{options_.broker, earlier->first, std::move(status),
                              now - earlier->second};
    if (options_.watch && !options_.json)
      std::fputs(::isatty(1) != 0 ? "\033[H\033[J" : "\n", stdout);
    std::fputs((options_.json ? report.json() : report.text()).c_str(), stdout);
    if (std::fflush(stdout) != 0 || !options_.watch) out.emplace_back(Exit{});
  }

  Options options_;
  Uplink broker_;
  LinkId last_link_ = kNoLink;
  int ticks_ = 0;
  bool has_failed_ = false;  // Until a dial has, the broker's name may still be being looked up.
  bool is_outaged_ = false;
  std::optional<std::pair<Status, Time>> previous_;
};

}  // namespace
}  // namespace feedline::commands

int main(int argc, char** argv) {
  using namespace feedline;
  return runtime::run_program("feedline status", [&] {
    CLI::App app("Shows a pool's workers, jobs, queue depths and rates.", "feedline status");
    commands::Options options;
    app.add_option("--broker", options.broker, "The broker's address")
        ->type_name("tcp://HOST:PORT")
        ->envname("FEEDLINE_BROKER")
        ->required();
    app.add_option("--key-file", options.key_file, "The pool's secret")
        ->type_name("FILE")
        ->envname(runtime::kKeyFileVariable);
    app.add_flag("--watch", options.watch, "Show it again every second");
    app.add_flag("--json", options.json, "Print one line of JSON each time");
    CLI11_PARSE(app, argc, argv);

    sys::TcpAddress::parse(options.broker, "--broker");
    commands::StatusClient asker(options);
    runtime::Service service;
    add_wire_transport(service.network(), runtime::PoolKey::read(options.key_file));
    service.run(asker);
    return 0;
  });
}
