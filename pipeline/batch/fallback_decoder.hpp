#pragma once

#include <map>
#include <string_view>

#include "pipeline/render/sample_decoder.hpp"

namespace feedline::pipeline {

// Pillow's pixels for a file, as packed RGB.
struct PillowImage {
  Pixels pixels() const { return {rgb.data(), size}; }

  Size size;
  std::vector<std::uint8_t> rgb;
};

// Is given a cell as Listing has it, with any path made absolute. Throws std::runtime_error with
// what Pillow said.
using PillowReader = std::function<PillowImage(std::string_view cell)>;

// A SampleDecoder that hands to Pillow the files which the native decoders cannot read.
class FallbackDecoder {
 public:
  // Gives a column's image, and throws as a PillowReader does.
  using AskPillow = std::function<PillowImage(std::size_t column)>;

  FallbackDecoder(const std::vector<Output>& outputs, bool keeps_uint8)
      : decoder_(outputs, keeps_uint8) {}

  const std::vector<SampleDecoder::View>& views() const { return decoder_.views(); }

  // `ask_pillow` may be empty.
  std::optional<SampleDecoder::Fault> decode(const SampleDecoder::Open& open,
                                             const AskPillow& ask_pillow, std::uint64_t seed,
                                             const SampleDecoder::Place& place);

 private:
  bool hand_over(SampleDecoder::Fault& fault, const AskPillow& ask_pillow);

  SampleDecoder decoder_;
  std::map<std::size_t, PillowImage> from_pillow_;  // By column, for the present sample.
};

}  // namespace feedline::pipeline
