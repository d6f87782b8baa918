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
  CLI11_PARSE(app, argc, argv);

  using feedline::simulator::simulate;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    if (const auto violation = simulate(seed).violation) {
      fmt::print("{}\nReplay it with: {} --seed {}\n", *violation, argv[0], seed);
      return 1;
    }
  }
  if (simulate(first).digest != simulate(first).digest) {
    fmt::print("Seed {} ran differently twice, so failures could not be replayed.\n", first);
    return 1;
  }
  fmt::print("{} seeds ran with no violation.\n", count);
  return 0;
}
