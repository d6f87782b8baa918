// Plays a pool's trainers and workers against a real broker, and makes no batches. For each line of
// its input it prints the tasks a second that went from Submit to Settle, as turns.py expects.

#include <CLI/CLI.hpp>
#include <iostream>

#include "actors/runtime/service.hpp"
#include "actors/runtime/wire_link.hpp"
#include "actors/system/host.hpp"

namespace feedline::benchmarks {
namespace {

using namespace protocol;

// Links 1 to kTrainers are the trainers', each with a job of the same number.
constexpr LinkId kTrainers = 8;
constexpr LinkId kWorkers = 16;
constexpr std::uint32_t kExecutors = 32;
constexpr std::uint64_t kWindow = 2 * kWorkers * kExecutors / kTrainers;
constexpr std::uint64_t kBatchSize = 64;
constexpr Time kWarmUp{0.5};
constexpr Time kTurn{1.5};

class Crowd : public Core {
 public:
  explicit Crowd(std::string broker) : broker_(std::move(broker)) {}

  Effects handle(Event event, Time now) override {
    if (const auto* received = std::get_if<Received>(&event)) {
      if (const auto* lease = std::get_if<Lease>(&received->message)) run(received->link, *lease);
    } else if (const auto* loss = std::get_if<LinkDown>(&event)) {
      out_.emplace_back(Exit{"a link broke: " + loss->reason});
    } else if (std::holds_alternative<Tick>(event)) {
      tick(now);
    }
    return std::exchange(out_, {});
  }

  double rate() const { return rate_; }

 private:
  void tick(Time now) {
    if (start_ == Time{}) {
      start_ = now;
      connect();
    } else if (!is_warm_ && now - start_ >= kWarmUp) {
      is_warm_ = true;
      start_ = now;
      settled_ = 0;
    } else if (now - start_ >= kTurn) {
      rate_ = static_cast<double>(settled_) / (now - start_).count();
      out_.emplace_back(Exit{});
    }
  }

  void connect() {
    for (LinkId link = 1; link <= kTrainers + kWorkers; ++link) {
      out_.emplace_back(Dial{link, broker_});
      if (link <= kTrainers) {
        out_.emplace_back(Send{link, Hello{.sender = sys::random_id()}});
        for (std::uint64_t count = 0; count < kWindow; ++count) submit(link);
        continue;
      }
      out_.emplace_back(Send{
          link, Hello{.sender = sys::random_id(), .endpoint = "none", .executors = kExecutors}});
      for (JobId job = 1; job <= kTrainers; ++job) {
        out_.emplace_back(Send{link, Offer{job, kExecutors}});
      }
    }
  }

  void submit(JobId job) {
    Task task{{job, iterator_, ++submitted_}, std::vector<std::uint64_t>(kBatchSize, 1'000'000)};
    out_.emplace_back(Send{job, Submit{{std::move(task)}}});
  }

  // Each task has messages of its own, which is the most that real peers send.
  void run(LinkId worker, const Lease& lease) {
    const TaskKey& key = lease.task.key;
    out_.emplace_back(Send{worker, Finished{lease.id}});
    if (key.iterator != iterator_) return;  // Left from the turn before.
    out_.emplace_back(Send{key.job, Settle{{key}}});
    ++settled_;
    submit(key.job);
  }

  std::string broker_;
  std::uint64_t iterator_ = sys::random_id();
  Effects out_;
  Time start_{};
  bool is_warm_ = false;
  std::uint64_t submitted_ = 0;
  std::uint64_t settled_ = 0;
  double rate_ = 0;
};

}  // namespace
}  // namespace feedline::benchmarks

int main(int argc, char** argv) {
  using namespace feedline;
  return runtime::run_program("broker_load", [&] {
    CLI::App app("Measures how many tasks a broker routes.");
    std::string broker;
    std::string key_file;
    app.add_option("broker", broker)->required();
    app.add_option("key-file", key_file)->required();
    CLI11_PARSE(app, argc, argv);

    std::string line;
    do {
      benchmarks::Crowd crowd(broker);
      runtime::Service service;
      add_wire_transport(service.network(), runtime::PoolKey::read(key_file));
      service.run(crowd);
      std::cout << crowd.rate() << '\n' << std::flush;
    } while (std::getline(std::cin, line));
    return 0;
  });
}
