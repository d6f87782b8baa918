#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "actors/protocol/fields.hpp"

// What `on_error` means. Every maker of batches, in C++ or in Python, asks FailedSamples.
namespace feedline::protocol {

inline constexpr std::uint64_t kMaxFailuresInARow = 100;
inline constexpr std::size_t kMaxListedFailures = 64;

enum class OnError : std::uint8_t { kRaise, kSkip, kReplace, kLast = kReplace };

struct Failure {
  std::optional<std::uint64_t> index;  // Empty when no single sample is to blame.
  std::string message;
  std::string missing_path = {};      // The file that was not found, if that was the cause,
  std::string missing_variable = {};  // or the environment variable.
  FEEDLINE_FIELDS(index, message, missing_path, missing_variable)
};

// The samples that a batch skipped or replaced.
struct Losses {
  std::uint64_t count = 0;
  std::uint64_t leading = 0;    // How many came before the first good sample,
  std::uint64_t trailing = 0;   // and after the last: the client joins runs across batches.
  std::vector<Failure> listed;  // The first kMaxListedFailures.
  FEEDLINE_FIELDS(count, leading, trailing, listed)

  // The error that ends a run of kMaxFailuresInARow. One must be listed.
  Failure too_many() const;
};

// One batch's failed samples, in their order.
class FailedSamples {
 public:
  enum class Action : std::uint8_t { kRaise, kSkip, kReplace, kGiveUp };

  explicit FailedSamples(OnError on_error) : on_error_(on_error) {}

  // `good` is how many samples the batch has so far. After kGiveUp, its error is too_many().
  Action add(Failure failure, std::uint64_t good);

  const Losses& losses(std::uint64_t good);

 private:
  OnError on_error_;
  Losses losses_;
  std::uint64_t good_ = 0;
};

// The sample that a source's sample with this seed is replaced by, at each attempt from 0.
std::uint64_t replacement_index(std::uint64_t seed, std::uint64_t attempt, std::uint64_t size);

}  // namespace feedline::protocol
