#include "actors/protocol/failed_samples.hpp"

#include <utility>

#include "actors/protocol/random.hpp"

namespace feedline::protocol {

Failure Losses::too_many() const {
  Failure example = listed.at(0);
  example.message = std::to_string(kMaxFailuresInARow) +
                    " samples failed in a row, so check the data and its storage; one was " +
                    example.message;
  return example;
}

FailedSamples::Action FailedSamples::add(Failure failure, std::uint64_t good) {
  if (on_error_ == OnError::kRaise) return Action::kRaise;
  losses(good);
  ++losses_.count;
  if (good == 0) ++losses_.leading;
  if (losses_.listed.size() < kMaxListedFailures) losses_.listed.push_back(std::move(failure));
  if (++losses_.trailing == kMaxFailuresInARow) return Action::kGiveUp;
  return on_error_ == OnError::kSkip ? Action::kSkip : Action::kReplace;
}

const Losses& FailedSamples::losses(std::uint64_t good) {
  if (std::exchange(good_, good) != good) losses_.trailing = 0;
  return losses_;
}

std::uint64_t replacement_index(std::uint64_t seed, std::uint64_t attempt, std::uint64_t size) {
  return Random(derive_seed(seed, 0) + attempt * kGoldenGamma).below(size);
}

}  // namespace feedline::protocol
