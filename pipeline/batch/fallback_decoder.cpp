#include "pipeline/batch/fallback_decoder.hpp"

#include <fmt/core.h>

namespace feedline::pipeline {

std::optional<SampleDecoder::Fault> FallbackDecoder::decode(const SampleDecoder::Open& open,
                                                            const AskPillow& ask_pillow,
                                                            std::uint64_t seed,
                                                            const SampleDecoder::Place& place) {
  from_pillow_.clear();
  const auto open_either = [&](std::size_t column) {
    const auto found = from_pillow_.find(column);
    return found != from_pillow_.end() ? open_pixels(found->second.pixels()) : open(column);
  };
  // Damage may show only in mid-decode, so the whole sample begins again.
  while (auto fault = decoder_.decode(open_either, seed, place)) {
    if (!hand_over(*fault, ask_pillow)) return fault;
  }
  return std::nullopt;
}

// False if the fault stands. It may then have Pillow's word added.
bool FallbackDecoder::hand_over(SampleDecoder::Fault& fault, const AskPillow& ask_pillow) {
  std::string refusal;
  try {
    std::rethrow_exception(fault.cause);
  } catch (const Undecodable& error) {
    refusal = error.what();
  } catch (const std::runtime_error&) {
    return false;
  }
  if (!ask_pillow) return false;
  try {
    from_pillow_[fault.column] = ask_pillow(fault.column);
    return true;
  } catch (const std::runtime_error& error) {
    fault.cause = std::make_exception_ptr(
        std::runtime_error(fmt::format("{}, and Pillow {}", refusal, error.what())));
    return false;
  }
}

}  // namespace feedline::pipeline
