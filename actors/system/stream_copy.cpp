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
  for (; done + kLine <= source.size(); done += kLine) {
    const auto* const from = reinterpret_cast<const __m128i*>(source.data() + done);
    auto* const to = reinterpret_cast<__m128i*>(target + done);
    for (int part = 0; part < 4; ++part) _mm_stream_si128(to + part, _mm_loadu_si128(from + part));
  }
  _mm_sfence();
  target += done;
  source = source.subspan(done);
#endif
  std::ranges::copy(source, target);
}

}  // namespace feedline::sys
