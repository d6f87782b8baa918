#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tests/cpp/simulator/trainer.hpp"

// The real broker, worker and client cores, run through faults that are drawn from a seed.
namespace feedline::simulator {

struct Verdict {
  std::optional<std::string> violation;  // What was broken, with the events that led to it.
  std::uint64_t digest = 0;              // Of every event: the same seed gives the same one.
  std::string summary = {};
  std::uint64_t doomed_workers = 0;  // Those that a job has ended.
  Tally tally = {};
};

// A storm of faults in a small pool, private or shared. Then everything is healed and progress is
// demanded; last, every job is closed and nothing may be left. One seed in eight is as below.
Verdict simulate_storm(std::uint64_t seed);

// The same, with samples and loadings that end their whole worker, and that do so after the healing
// too. Those must be given up, and every other sample delivered.
Verdict simulate_fatal_storm(std::uint64_t seed);

// 1,000 workers and 100 trainers, which all lose their broker and come back to a new one at once.
Verdict simulate_crowd(std::uint64_t seed);

}  // namespace feedline::simulator
