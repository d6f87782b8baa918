#include "trainer_client/monitoring/mixture_meters.hpp"

#include <algorithm>

namespace feedline::client {

void MixtureMeters::name(std::span<const std::string> names, std::span<const std::uint64_t> starts,
                         std::span<const std::uint64_t> turns) {
  const std::scoped_lock lock(mutex_);
  parts_.resize(names.size());
  for (std::size_t n = 0; n < names.size(); ++n) {
    parts_[n] = {names[n], starts[n + 1] - starts[n], turns[n], parts_[n].samples};
  }
}

void MixtureMeters::count(std::span<const std::int64_t> parts,
                          std::span<const std::int64_t> turns) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t n = 0; n < parts.size(); ++n) {
    Part& part = parts_.at(static_cast<std::size_t>(parts[n]));
    ++part.samples;
    part.turns = std::max(part.turns, static_cast<std::uint64_t>(turns[n]) + 1);
  }
}

protocol::MetricValues MixtureMeters::metrics() const {
  const std::scoped_lock lock(mutex_);
  protocol::MetricValues all;
  for (const Part& part : parts_) {
    all.push_back({"feedline_client_mix_samples_total",
                   "Samples that this rank has taken from a part of a mixture.",
                   static_cast<double>(part.samples),
                   {{"part", part.name}}});
    all.push_back({"feedline_client_mix_passes",
                   "How many times all ranks together have gone through a part of a mixture.",
                   static_cast<double>(part.turns) /
                       static_cast<double>(std::max<std::uint64_t>(part.size, 1)),
                   {{"part", part.name}}});
  }
  return all;
}

}  // namespace feedline::client
