#pragma once

#include <cstdint>
#include <optional>
#include <string>

// The real broker, worker and client cores, run through faults that are drawn from a seed.
namespace feedline::simulator {

struct Verdict {
  std::optional<std::string> violation;  // What was broken, with the events that led to it.
  std::uint64_t digest = 0;              // Of every event: the same seed gives the same one.
  std::string summary = {};
};

// A storm of faults in a small pool, private or shared. Then everything is healed and progress is
// demanded; last, every job is closed and nothing may be left.
Verdict simulate_storm(std::uint64_t seed);

// 1,000 workers and 100 trainers, which all lose their broker and come back to a new one at once.
Verdict simulate_crowd(std::uint64_t seed);

}  // namespace feedline::simulator
