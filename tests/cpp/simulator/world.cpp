#include "tests/cpp/simulator/world.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace feedline::simulator {

using namespace protocol;

World::World(Random& source, History& log, bool shared, std::size_t worker_count,
             std::size_t trainer_count)
    : random(source),
      history(log),
      is_shared(shared),
      fabric(source, log, std::bind_front(&World::resolve, this)),
      workers(worker_count),
      trainers(trainer_count) {}

Route World::resolve(Node& dialer, const std::string& endpoint, Node* origin) {
  if (endpoint == "broker") return {broker.get(), is_shared};
  if (endpoint == kExecutorEndpoint) {
    ++executor_births;
    return {executors
                .emplace_back(std::make_unique<FakeExecutor>(
                    dialer, census, static_cast<FakeExecutor*>(origin), executor_births))
                .get()};
  }
  if (!endpoint.starts_with(kRelayScheme)) {
    return {workers.at(std::stoul(endpoint)).get(), is_shared, dialer.is_outside};
  }
  const std::string target = endpoint.substr(kRelayScheme.size());
  if (!broker || !broker->core.has_worker_at(target)) return {};
  return {workers.at(std::stoul(target)).get(), true, false, broker.get()};
}

std::vector<Node*> World::nodes() const {
  std::vector<Node*> all{broker.get()};
  for (const auto& node : workers) all.push_back(node.get());
  for (const auto& node : trainers) all.push_back(node.get());
  for (const auto& node : executors) all.push_back(node.get());
  std::erase(all, nullptr);
  return all;
}

void World::restart_the_dead(double probability) {
  if (!broker && random.chance(probability)) broker = std::make_unique<Broker>("broker");
  for (std::size_t i = 0; i < workers.size(); ++i) {
    if (workers[i] || !random.chance(probability)) continue;
    const worker::WorkerConfig config{
        random.bits(),
        "broker",
        std::to_string(i),
        static_cast<std::uint32_t>(1 + random.below(Trainer::kMaxExecutors)),
        "",
        is_shared};
    workers[i] = std::make_unique<Worker>(fmt::format("worker {}", i), config);
  }
  for (std::size_t i = 0; i < trainers.size(); ++i) {
    if (trainers[i] || !random.chance(probability)) continue;
    Effects effects;
    trainers[i] = std::make_unique<Trainer>(fmt::format("trainer {}", i), random, is_shared,
                                            fatal_rate, effects);
    trainers[i]->is_outside = is_shared && random.chance(0.2);
    fabric.apply(*trainers[i], std::move(effects));
  }
}

void World::kill(Node& victim) {
  if (victim.parent != nullptr) ++executor_deaths;
  fabric.disconnect(victim);
  std::erase_if(executors, [&](const auto& executor) {
    if (executor->parent == &victim) fabric.disconnect(*executor);
    return executor->parent == &victim || executor.get() == &victim;
  });
  if (broker.get() == &victim) broker.reset();
  for (auto& worker : workers) {
    if (worker.get() == &victim) worker.reset();
  }
  for (auto& trainer : trainers) {
    if (trainer.get() != &victim) continue;
    tally += trainer->tally;
    trainer.reset();
  }
}

void World::kill_the_doomed() {
  for (;;) {
    const auto culprit = std::ranges::find_if(executors, &FakeExecutor::has_doomed_worker);
    if (culprit == executors.end()) return;
    history.note(fmt::format("FAULT: {} ends its whole worker", (*culprit)->name));
    ++doomed_workers;
    kill(*(*culprit)->parent);
  }
}

void World::begin_tick() {
  const std::vector<Node*> all = nodes();
  for (Node* const node : all) {
    node->paused_ticks = std::max(node->paused_ticks - 1, 0);
    node->cut_off_ticks = std::max(node->cut_off_ticks - 1, 0);
  }
  fabric.advance_clock();
  for (Node* const node : all) {
    if (node->paused_ticks == 0) fabric.handle(*node, Tick{});
  }
}

void World::end_tick() {
  for (const auto& worker : workers) {
    if (worker && worker->has_exited) kill(*worker);
  }
  std::erase_if(executors, [](const auto& executor) { return executor->ends.empty(); });
  check_bounds();
}

void World::run_calm_tick() {
  constexpr int kTurns = 4;
  begin_tick();
  for (int turn = 0; turn < kTurns; ++turn) {
    for (const auto& executor : executors) fabric.apply(*executor, executor->finish());
    kill_the_doomed();
    for (const auto& trainer : trainers) fabric.apply(*trainer, trainer->act(/*restless=*/false));
    while (fabric.step()) {
    }
  }
  end_tick();
}

int World::feed_all(std::uint64_t batches, int most_ticks) {
  for (const auto& trainer : trainers) trainer->reset_progress();
  const auto is_fed = [&](const auto& trainer) { return trainer->least_progress() >= batches; };
  int ticks = 0;
  for (; !std::ranges::all_of(trainers, is_fed); ++ticks) {
    require(ticks < most_ticks, "every iterator moves on once the faults end");
    restart_the_dead(1);
    // One that read on for ever would meet its fatal sample in each of its tiny epochs, and no
    // worker would live long enough for another trainer to reach it by relay.
    for (const auto& trainer : trainers) trainer->is_resting = fatal_rate > 0 && is_fed(trainer);
    run_calm_tick();
  }
  for (const auto& trainer : trainers) trainer->is_resting = false;
  return ticks;
}

void World::shut_down() {
  for (const auto& trainer : trainers) fabric.apply(*trainer, trainer->close());
  for (int tick = 0; tick < 3; ++tick) run_calm_tick();
  for (const auto& trainer : trainers) tally += trainer->tally;
  require(broker->core.scheduler().known_tasks() == 0, "the broker forgets closed jobs' tasks");
  require(broker->reading("feedline_broker_pending_tasks") == 0, "no task is left pending");
  require(executors.empty(), "closed jobs' executors end");
  require(live_slots() == 0, "closed jobs' slots are freed");
}

void World::check_bounds() const {
  for (const auto& worker : workers) {
    if (!worker) continue;
    require(worker->reading("feedline_worker_busy_executors") <= Trainer::kMaxExecutors,
            "a worker runs no more tasks than it has executors");
    // Each executor's own leases, and as many again that were granted before a withdrawal.
    require(worker->reading("feedline_worker_queued_tasks") <=
                2 * broker::Scheduler::kLeasesPerExecutor * Trainer::kMaxExecutors,
            "a worker's queue stays bounded");
  }
  for (const auto& trainer : trainers) {
    require(!trainer || trainer->ends.size() <= 1 + client::WorkerLinks::kMaxLinks,
            "a trainer's links stay bounded");
  }
  // A trainer has two jobs, and a job lends at most 32 slots an executor, and 32 more, on a worker.
  const auto jobs = static_cast<long>(2 * trainers.size() * workers.size());
  require(live_slots() <= jobs * 32 * (Trainer::kMaxExecutors + 2),
          "the number of slots stays bounded");
}

}  // namespace feedline::simulator
