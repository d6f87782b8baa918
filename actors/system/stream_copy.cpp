#include "actors/system/stream_copy.hpp"

#include <algorithm>
#include <cstdint>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace feedline::sys {

void stream_copy(std::byte* target, std::span<const std::byte> source) {
#ifdef __SSE2__
  constexpr std::size_t kLine = 64;  // A line that is written in part has to be read after all.
  std::size_t done = std::min(-reinterpret_cast<std::uintptr_t>(target) % kLine, source.size());
  std::copy_n(source.data(), done, target);
  // Memory serves several streams at once faster than it does one.
  constexpr std::size_t kStreams = 4;
  const std::size_t share = (source.size() - done) / (kStreams * kLine) * kLine;
  for (std::size_t line = done; line < done + share; line += kLine) {
    for (std::size_t stream = 0; stream < kStreams; ++stream) {
      const std::size_t at = line + stream * share;
      const auto* const from = reinterpret_cast<const __m128i*>(source.data() + at);
      auto* const to = reinterpret_cast<__m128i*>(target + at);
      for (int i = 0; i < 4; ++i) _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
    }
  }
  done += kStreams * share;
  _mm_sfence();
  target += done;
  source = source.subspan(done);
#endif
  std::ranges::copy(source, target);
}

}  // namespace feedline::sys
