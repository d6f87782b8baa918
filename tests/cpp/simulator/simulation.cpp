#include "tests/cpp/simulator/simulation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "tests/cpp/simulator/world.hpp"

namespace feedline::simulator {
namespace {

using namespace protocol;

constexpr int kStormTicks = 150;
constexpr int kStepsPerTick = 60;
constexpr int kLongestFaultTicks = 2 * kSilenceLimitTicks;
constexpr int kHealingTicks = 60;
constexpr int kFatalHealingTicks = 2000;
constexpr double kFatalRate = 0.25;
constexpr std::uint64_t kBatchesAfterHealing = 10;

void inject_fault(World& world) {
  Random& random = world.random;
  const std::vector<Node*> all = world.nodes();
  if (all.empty()) return;
  Node& victim = *all[random.below(all.size())];
  Node& host = victim.parent != nullptr ? *victim.parent : victim;
  const auto ticks =
      static_cast<int>(1 + random.below(random.chance(0.8) ? 5 : kLongestFaultTicks));
  switch (random.below(world.is_shared ? 6 : 4)) {
    case 0:
      ++world.executor_deaths;  // The link may be an executor's.
      return world.fabric.break_a_link();
    case 1:
      return world.fabric.delay_a_link(ticks);
    case 2:
      victim.paused_ticks = ticks;
      return world.history.note(
          fmt::format("FAULT: {} is stopped for {} ticks", victim.name, ticks));
    case 3:
      world.history.note(fmt::format("FAULT: {} is killed", victim.name));
      return world.kill(victim);
    case 4:
      host.cut_off_ticks = ticks;
      return world.history.note(fmt::format("FAULT: {} is cut off for {} ticks", host.name, ticks));
    default:
      if (const auto& worker = world.workers[random.below(world.workers.size())]) {
        world.history.note(fmt::format("{} is told to drain", worker->name));
        world.fabric.handle(*worker, Terminate{});
      }
  }
}

// A tick may come while messages are still queued.
void run_stormy_tick(World& world, double fault_rate) {
  Random& random = world.random;
  world.restart_the_dead(0.3);
  world.begin_tick();
  for (int step = 0; step < kStepsPerTick; ++step) {
    if (random.chance(fault_rate / kStepsPerTick)) inject_fault(world);
    for (auto burst = random.below(5); burst > 0; --burst) world.fabric.step();
    const auto& trainer = world.trainers[random.below(world.trainers.size())];
    if (trainer && trainer->paused_ticks == 0 && random.chance(0.3)) {
      world.fabric.apply(*trainer, trainer->act(/*restless=*/true));
    }
    if (world.executors.empty()) continue;
    FakeExecutor& executor = *world.executors[random.below(world.executors.size())];
    if (executor.paused_ticks == 0 && random.chance(0.5))
      world.fabric.apply(executor, executor.finish());
    world.kill_the_doomed();
  }
  world.end_tick();
}

void heal(World& world) {
  world.history.note("HEALED");
  world.restart_the_dead(1);
  world.fabric.end_delays();
  for (Node* const node : world.nodes()) node->paused_ticks = node->cut_off_ticks = 0;
  const bool is_fatal = world.fatal_rate > 0;
  if (is_fatal) world.fabric.apply(*world.trainers.front(), world.trainers.front()->poison());
  world.feed_all(kBatchesAfterHealing, is_fatal ? kFatalHealingTicks : kHealingTicks);
  for (const auto& trainer : world.trainers) {
    require(trainer->failed_batches * worker::JobRunner::kMaxDeaths <= world.executor_deaths,
            "a batch fails only if its executors keep dying");
  }
  const auto count_lanes = [](const auto& all, auto lanes) {
    return std::transform_reduce(all.begin(), all.end(), 0L, std::plus(), std::mem_fn(lanes));
  };
  for (int tick = 0; count_lanes(world.executors, &FakeExecutor::runs_a_lane) >
                     count_lanes(world.trainers, &Trainer::lanes);
       ++tick) {
    require(tick < kHealingTicks, "a stopped lane's executor ends");
    world.run_calm_tick();
  }
  for (int tick = 0; std::ranges::any_of(world.trainers, &Trainer::awaits_executors); ++tick) {
    require(tick < kHealingTicks, "a trainer learns that its dismissed executors have gone");
    world.run_calm_tick();
  }
}

Verdict storm(Random& random, History& history, double fatal_rate) {
  const bool is_shared = random.chance(0.75);
  const std::size_t workers = is_shared ? 1 + random.below(4) : 1;
  World world(random, history, is_shared, workers, 1 + random.below(3));
  world.fatal_rate = fatal_rate;
  // Faults a tick. The few let a run get deep into its work, and the many overlap.
  const double fault_rate = random.uniform(0.02, 0.6);
  for (int tick = 0; tick < kStormTicks; ++tick) run_stormy_tick(world, fault_rate);
  heal(world);
  world.shut_down();
  return {.violation = {}, .doomed_workers = world.doomed_workers, .tally = world.tally};
}

Verdict crowd(Random& random, History& history) {
  World world(random, history, /*shared=*/true, 1000, 100);
  world.restart_the_dead(1);
  // Trainers start with the first workers to join, and make way for better ones one a tick.
  for (std::size_t tick = 0;
       tick < client::WorkerLinks::kMaxLinks + std::size_t{2} * kAnswerLimitTicks; ++tick) {
    world.run_calm_tick();
  }
  world.feed_all(kBatchesAfterHealing, kHealingTicks);
  const auto used = std::ranges::count_if(world.workers, [](const auto& worker) {
    return std::ranges::any_of(worker->ends,
                               [](const auto& end) { return end.first >= kFirstAcceptedLink; });
  });
  require(used >= 950, "trainers spread over a large pool");

  history.note("FAULT: the broker is killed");
  world.kill(*world.broker);
  for (int tick = 0; tick < 4; ++tick) world.run_calm_tick();
  const std::uint64_t events = world.fabric.delivered();
  // More than a queue can have held.
  const int ticks = world.feed_all(2 * kBatchesAfterHealing, kHealingTicks);
  require(world.broker->reading("feedline_broker_workers") == 1000, "every worker comes back");
  std::string summary = fmt::format(
      "{} of the workers were in use. Under the new broker every iterator had {} more batches "
      "after "
      "{} ticks and {} messages.\n",
      used, 2 * kBatchesAfterHealing, ticks, world.fabric.delivered() - events);
  world.shut_down();
  return {.violation = {}, .summary = std::move(summary)};
}

Verdict judge(Verdict (*story)(Random&, History&), std::uint64_t seed, bool in_words = false) {
  Random random(seed);
  History history(in_words);
  Verdict verdict;
  try {
    verdict = story(random, history);
  } catch (const Violation& claim) {
    verdict.violation =
        fmt::format("{}It should hold that {}.", history.last_lines(), claim.what());
  } catch (const std::exception& error) {
    verdict.violation = fmt::format("{}A core threw: {}", history.last_lines(), error.what());
  }
  verdict.digest = history.digest;
  if (verdict.violation && !in_words) {
    Verdict told = judge(story, seed, true);
    if (told.violation) return told;
  }
  return verdict;
}

}  // namespace

Verdict simulate_storm(std::uint64_t seed) {
  if (seed % 8 == 0) return simulate_fatal_storm(seed);
  return judge([](Random& random, History& history) { return storm(random, history, 0); }, seed);
}

Verdict simulate_fatal_storm(std::uint64_t seed) {
  return judge([](Random& random, History& history) { return storm(random, history, kFatalRate); },
               seed);
}

Verdict simulate_crowd(std::uint64_t seed) { return judge(crowd, seed); }

}  // namespace feedline::simulator
