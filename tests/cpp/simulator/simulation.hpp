#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace feedline::simulator {

struct Verdict {
  std::optional<std::string> violation;  // What was broken, with the events that led to it.
  std::uint64_t digest = 0;              // Of every event: the same seed gives the same one.
};

// Runs the real broker, worker and client cores through a storm of faults drawn from `seed`. Then
// it heals everything and demands progress, and last closes every job and demands that nothing is
// left.
Verdict simulate(std::uint64_t seed);

}  // namespace feedline::simulator
