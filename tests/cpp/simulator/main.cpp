#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "tests/cpp/simulator/simulation.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  CLI::App app("Runs the broker, worker and client cores through seeded faults.");
  std::uint64_t first = 0;
  std::uint64_t count = 1;
  app.add_option("--seed", first, "The first seed");
  app.add_option("--count", count, "How many seeds to run");
  bool is_crowd = false;
  app.add_flag("--crowd", is_crowd, "Restart the broker of 1,000 workers and 100 trainers");
  bool is_fatal = false;
  app.add_flag("--fatal", is_fatal, "Give every seed a sample that ends its whole worker");
  CLI11_PARSE(app, argc, argv);

  using namespace feedline::simulator;
  const auto simulate = is_crowd   ? simulate_crowd
                        : is_fatal ? simulate_fatal_storm
                                   : simulate_storm;
  Verdict total;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const Verdict verdict = simulate(seed);
    if (verdict.violation) {
      fmt::print("{}\nReplay it with: {} --seed {}{}\n", *verdict.violation, argv[0], seed,
                 is_crowd   ? " --crowd"
                 : is_fatal ? " --fatal"
                            : "");
      return 1;
    }
    fmt::print("{}", verdict.summary);
    total.doomed_workers += verdict.doomed_workers;
    total.tally += verdict.tally;
  }
  if (simulate_storm(first).digest != simulate_storm(first).digest) {
    fmt::print("Seed {} ran differently twice, so failures could not be replayed.\n", first);
    return 1;
  }
  if (total.doomed_workers > 0) {
    fmt::print(
        "Jobs ended {} workers. {} fatal samples were skipped, {} fatal loadings failed, and {} "
        "other samples were delivered.\n",
        total.doomed_workers, total.tally.skipped, total.tally.fatal_loadings, total.tally.samples);
  }
  fmt::print("{} seeds ran with no violation.\n", count);
  return 0;
}
