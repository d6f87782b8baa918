#include "tests/cpp/simulator/simulation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "broker/core/broker_core.hpp"
#include "tests/cpp/simulator/fake_executor.hpp"
#include "tests/cpp/simulator/trainer.hpp"
#include "worker/core/worker_core.hpp"

namespace feedline::simulator {
namespace {

using namespace protocol;

constexpr int kStormTicks = 150;
constexpr int kStepsPerTick = 60;
constexpr int kLongestPauseTicks = 2 * kSilenceLimitTicks;
constexpr int kHealingTicks = 60;
constexpr std::uint64_t kBatchesAfterHealing = 10;

template <class Core>
class CoreNode : public Node {
 public:
  template <class... Arguments>
  explicit CoreNode(std::string node_name, const Arguments&... arguments)
      : Node(std::move(node_name)), core(arguments...) {}

  Effects handle(Event event, Time now) override { return core.handle(std::move(event), now); }

  double reading(std::string_view metric) const {
    const Readings readings = core.readings();
    return std::ranges::find(readings, metric, &Reading::name)->value;
  }

  Core core;
};

using Broker = CoreNode<broker::BrokerCore>;
using Worker = CoreNode<worker::WorkerCore>;

class World {
 public:
  explicit World(std::uint64_t seed)
      : random_(seed),
        fabric_(random_, std::bind_front(&World::resolve, this)),
        fault_rate_(random_.uniform(0.02, 0.6)),
        workers_(1 + random_.below(3)),
        trainers_(1 + random_.below(3)) {}

  Fabric& fabric() { return fabric_; }

  void storm() {
    for (int tick = 0; tick < kStormTicks; ++tick) {
      restart_the_dead(0.3);
      run_tick(/*stormy=*/true);
    }
  }

  void heal() {
    fabric_.note("HEALED");
    restart_the_dead(1);
    fabric_.end_delays();
    for (Node* const node : nodes()) node->paused_ticks = 0;
    for (const auto& trainer : trainers_) trainer->reset_progress();
    const auto is_fed = [](const auto& trainer) {
      return trainer->least_progress() >= kBatchesAfterHealing;
    };
    for (int tick = 0; !std::ranges::all_of(trainers_, is_fed); ++tick) {
      require(tick < kHealingTicks, "every iterator moves on once the faults end");
      run_tick(/*stormy=*/false);
    }
    for (const auto& trainer : trainers_) {
      require(trainer->failed_batches * worker::JobRunner::kMaxDeaths <= executor_deaths_,
              "a batch fails only if its executors keep dying");
    }
    const auto count_lanes = [](const auto& all, auto lanes) {
      return std::transform_reduce(all.begin(), all.end(), 0L, std::plus(), std::mem_fn(lanes));
    };
    for (int tick = 0; count_lanes(executors_, &FakeExecutor::runs_a_lane) >
                       count_lanes(trainers_, &Trainer::lanes);
         ++tick) {
      require(tick < kHealingTicks, "a stopped lane's executor ends");
      run_tick(/*stormy=*/false);
    }
  }

  void shut_down() {
    for (const auto& trainer : trainers_) fabric_.apply(*trainer, trainer->close());
    for (int tick = 0; tick < 3; ++tick) run_tick(/*stormy=*/false);
    require(broker_->core.scheduler().known_tasks() == 0, "the broker forgets closed jobs' tasks");
    require(broker_->reading("feedline_broker_pending_tasks") == 0, "no task is left pending");
    require(executors_.empty(), "closed jobs' executors end");
    require(live_slots() == 0, "closed jobs' slots are freed");
  }

 private:
  Node* resolve(Node& dialer, const std::string& endpoint, Node* origin) {
    if (endpoint == "broker") return broker_.get();
    if (endpoint != kExecutorEndpoint) return workers_.at(std::stoul(endpoint)).get();
    return executors_
        .emplace_back(
            std::make_unique<FakeExecutor>(dialer, census_, static_cast<FakeExecutor*>(origin)))
        .get();
  }

  std::vector<Node*> nodes() const {
    std::vector<Node*> all{broker_.get()};
    for (const auto& node : workers_) all.push_back(node.get());
    for (const auto& node : trainers_) all.push_back(node.get());
    for (const auto& node : executors_) all.push_back(node.get());
    std::erase(all, nullptr);
    return all;
  }

  void restart_the_dead(double probability) {
    if (!broker_ && random_.chance(probability)) broker_ = std::make_unique<Broker>("broker");
    for (std::size_t i = 0; i < workers_.size(); ++i) {
      if (workers_[i] || !random_.chance(probability)) continue;
      const worker::WorkerConfig config{
          random_.bits(), "broker", std::to_string(i),
          static_cast<std::uint32_t>(1 + random_.below(Trainer::kMaxExecutors))};
      workers_[i] = std::make_unique<Worker>(fmt::format("worker {}", i), config);
    }
    for (std::size_t i = 0; i < trainers_.size(); ++i) {
      if (trainers_[i] || !random_.chance(probability)) continue;
      Effects effects;
      trainers_[i] = std::make_unique<Trainer>(fmt::format("trainer {}", i), random_,
                                               /*has_lanes=*/workers_.size() == 1, effects);
      fabric_.apply(*trainers_[i], std::move(effects));
    }
  }

  // In a storm a tick may come while messages are still queued; otherwise they all arrive first.
  void run_tick(bool stormy) {
    fabric_.advance_clock();
    for (Node* const node : nodes()) {
      if (node->paused_ticks == 0) fabric_.handle(*node, Tick{});
      node->paused_ticks = std::max(node->paused_ticks - 1, 0);
    }
    for (int step = 0; step < kStepsPerTick; ++step) {
      if (stormy && random_.chance(fault_rate_ / kStepsPerTick)) inject_fault();
      for (auto burst = random_.below(5); burst > 0; --burst) fabric_.step();
      const auto& trainer = trainers_[random_.below(trainers_.size())];
      if (trainer && trainer->paused_ticks == 0 && random_.chance(0.3)) {
        fabric_.apply(*trainer, trainer->act(stormy));
      }
      if (!executors_.empty()) {
        FakeExecutor& executor = *executors_[random_.below(executors_.size())];
        if (executor.paused_ticks == 0 && random_.chance(0.5))
          fabric_.apply(executor, executor.finish());
      }
    }
    while (!stormy && fabric_.step()) {
    }
    std::erase_if(executors_,
                  [&](const auto& executor) { return !fabric_.is_connected(*executor); });
    check_bounds();
  }

  void inject_fault() {
    const std::vector<Node*> all = nodes();
    if (all.empty()) return;
    Node& victim = *all[random_.below(all.size())];
    const auto ticks =
        static_cast<int>(1 + random_.below(random_.chance(0.8) ? 5 : kLongestPauseTicks));
    switch (random_.below(4)) {
      case 0:
        ++executor_deaths_;  // The link may be an executor's.
        fabric_.break_a_link();
        break;
      case 1:
        fabric_.delay_a_link(ticks);
        break;
      case 2:
        fabric_.note(fmt::format("FAULT: {} is stopped for {} ticks", victim.name, ticks));
        victim.paused_ticks = ticks;
        break;
      default:
        fabric_.note(fmt::format("FAULT: {} is killed", victim.name));
        kill(victim);
    }
  }

  void kill(Node& victim) {
    if (victim.parent != nullptr) ++executor_deaths_;
    fabric_.disconnect(victim);
    if (broker_.get() == &victim) broker_.reset();
    std::erase_if(executors_, [&](const auto& executor) {
      if (executor->parent == &victim) fabric_.disconnect(*executor);
      return executor->parent == &victim || executor.get() == &victim;
    });
    for (auto& worker : workers_) {
      if (worker.get() == &victim) worker.reset();
    }
    for (auto& trainer : trainers_) {
      if (trainer.get() == &victim) trainer.reset();
    }
  }

  long live_slots() const { return census_.use_count() - 1 - std::ssize(executors_); }

  void check_bounds() const {
    for (const auto& worker : workers_) {
      if (!worker) continue;
      require(worker->reading("feedline_worker_busy_executors") <= Trainer::kMaxExecutors,
              "a worker runs no more tasks than it has executors");
      // Each executor's own leases, and as many again that were granted before a withdrawal.
      require(worker->reading("feedline_worker_queued_tasks") <=
                  2 * broker::Scheduler::kLeasesPerExecutor * Trainer::kMaxExecutors,
              "a worker's queue stays bounded");
    }
    // A trainer has two jobs, and a job lends at most 32 slots an executor, and 32 more, on a
    // worker.
    const auto jobs = static_cast<long>(2 * trainers_.size() * workers_.size());
    require(live_slots() <= jobs * 32 * (Trainer::kMaxExecutors + 2),
            "the number of slots stays bounded");
  }

  Random random_;
  Fabric fabric_;
  double fault_rate_;  // Faults a tick.
  std::shared_ptr<int> census_ = std::make_shared<int>();
  std::uint64_t executor_deaths_ = 0;
  std::unique_ptr<Broker> broker_;  // Null while dead, as are workers and trainers.
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::unique_ptr<Trainer>> trainers_;
  std::vector<std::unique_ptr<FakeExecutor>> executors_;
};

}  // namespace

Verdict simulate(std::uint64_t seed) {
  World world(seed);
  Verdict verdict;
  try {
    world.storm();
    world.heal();
    world.shut_down();
  } catch (const Violation& claim) {
    verdict.violation =
        fmt::format("{}It should hold that {}.", world.fabric().history(), claim.what());
  } catch (const std::exception& error) {
    verdict.violation = fmt::format("{}A core threw: {}", world.fabric().history(), error.what());
  }
  verdict.digest = world.fabric().digest;
  return verdict;
}

}  // namespace feedline::simulator
