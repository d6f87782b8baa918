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
  CLI11_PARSE(app, argc, argv);

  using namespace feedline::simulator;
  const auto simulate = is_crowd ? simulate_crowd : simulate_storm;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const Verdict verdict = simulate(seed);
    if (verdict.violation) {
      fmt::print("{}\nReplay it with: {} --seed {}{}\n", *verdict.violation, argv[0], seed,
                 is_crowd ? " --crowd" : "");
      return 1;
    }
    fmt::print("{}", verdict.summary);
  }
  if (simulate_storm(first).digest != simulate_storm(first).digest) {
    fmt::print("Seed {} ran differently twice, so failures could not be replayed.\n", first);
    return 1;
  }
  fmt::print("{} seeds ran with no violation.\n", count);
  return 0;
}
