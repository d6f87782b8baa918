#include "worker/memory_gauge.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "actors/system/host.hpp"

namespace feedline::worker {
namespace {

constexpr protocol::Time kShortestRest{2};
constexpr protocol::Time kLongestRest{60};
constexpr double kRestPerCost = 2000;

}  // namespace

std::uint64_t MemoryGauge::bytes(const std::set<pid_t>& processes) {
  std::erase_if(measurements_, [&](const auto& entry) { return !processes.contains(entry.first); });
  for (const pid_t process : processes) measurements_.try_emplace(process);
  const auto oldest = std::ranges::min_element(
      measurements_, {}, [](const auto& entry) { return entry.second.expiry; });
  if (oldest != measurements_.end() && oldest->second.expiry < sys::now()) {
    oldest->second = measure(oldest->first);
  }
  std::uint64_t total = 0;
  for (const auto& [process, measurement] : measurements_) total += measurement.bytes;
  return total;
}

MemoryGauge::Measurement MemoryGauge::measure(pid_t process) {
  const protocol::Time start = sys::now();
  std::ifstream file("/proc/" + std::to_string(process) + "/smaps_rollup");
  std::string word;
  while (file >> word && word != "Pss:") continue;
  std::uint64_t kibibytes = 0;
  file >> kibibytes;
  const protocol::Time rest = (sys::now() - start) * kRestPerCost;
  return {kibibytes << 10U, start + std::clamp(rest, kShortestRest, kLongestRest)};
}

}  // namespace feedline::worker
