#pragma once

#include <map>

#include "pipeline/batch/fallback_decoder.hpp"
#include "pipeline/batch/image_source.hpp"

namespace feedline::pipeline {

// Reads a source's samples and makes their images. A file that the native decoders cannot read goes
// to Pillow, where there is one.
class SampleLoader {
 public:
  // `source` outlives it, and `pillow` may be empty. Throws BatchFault.
  SampleLoader(const ImageSource& source, PillowReader pillow);

  const std::vector<SampleDecoder::View>& views() const { return decoder_.views(); }

  // Those that load() is likely to be asked for next, in order.
  void expect(std::span<const std::uint64_t> indices);

  // Throws BatchFault.
  std::optional<protocol::Failure> load(std::uint64_t index, std::uint64_t seed,
                                        const SampleDecoder::Place& place);

  // Since the last call.
  protocol::FileWork take_work();

 private:
  std::unique_ptr<Decoder> open(std::size_t column, std::uint64_t index);
  PillowImage read_with_pillow(std::size_t column, std::uint64_t index);

  const ImageSource& source_;
  PillowReader pillow_;
  FallbackDecoder decoder_;
  std::map<std::size_t, CachedReader> files_;  // By column.
};

}  // namespace feedline::pipeline
