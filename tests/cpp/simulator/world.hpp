#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "broker/core/broker_core.hpp"
#include "tests/cpp/simulator/fake_executor.hpp"
#include "tests/cpp/simulator/trainer.hpp"
#include "worker/core/worker_core.hpp"

namespace feedline::simulator {

template <class Core>
class CoreNode : public Node {
 public:
  template <class... Arguments>
  explicit CoreNode(std::string node_name, const Arguments&... arguments)
      : Node(std::move(node_name)), core(arguments...) {}

  protocol::Effects handle(protocol::Event event, protocol::Time now) override {
    return core.handle(std::move(event), now);
  }

  double reading(std::string_view metric) const {
    const protocol::MetricValues metrics = core.metrics();
    return std::ranges::find(metrics, metric, &protocol::MetricValue::name)->value;
  }

  Core core;
};

// The processes of one pool and its trainers. Each is null while it is dead, as it is at first.
struct World {
  using Broker = CoreNode<broker::BrokerCore>;
  using Worker = CoreNode<worker::WorkerCore>;

  World(protocol::Random& source, History& log, bool shared, std::size_t worker_count,
        std::size_t trainer_count);

  std::vector<Node*> nodes() const;
  void restart_the_dead(double probability);
  void kill(Node& victim);

  // Kills the workers that an executor or a template has doomed.
  void kill_the_doomed();

  void begin_tick();
  void end_tick();

  // A tick in which every executor and user gets a few turns, and every message arrives.
  void run_calm_tick();

  // Runs calm ticks until every iterator has given `batches` more, and returns how many it took.
  int feed_all(std::uint64_t batches, int most_ticks);

  // Closes every job, and demands that nothing is left.
  void shut_down();

  long live_slots() const { return census.use_count() - 1 - std::ssize(executors); }

  protocol::Random& random;
  History& history;
  bool is_shared;
  Fabric fabric;
  std::shared_ptr<int> census = std::make_shared<int>();
  double fatal_rate = 0;  // As for Trainer.
  std::uint64_t doomed_workers = 0;
  Tally tally;  // Of trainers that have gone.
  std::uint64_t executor_deaths = 0;
  std::uint64_t executor_births = 0;
  std::unique_ptr<Broker> broker;
  std::vector<std::unique_ptr<Worker>> workers;
  std::vector<std::unique_ptr<Trainer>> trainers;
  std::vector<std::unique_ptr<FakeExecutor>> executors;

 private:
  Route resolve(Node& dialer, const std::string& endpoint, Node* origin);
  void check_bounds() const;
};

}  // namespace feedline::simulator
