#include "pipeline/tokens/widening.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pipeline/tokens/widening.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace feedline::pipeline::tokens::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
auto load_wide(const T* tokens) {
  const hn::ScalableTag<std::int64_t> wide;
  const hn::Rebind<T, decltype(wide)> narrow;
  if constexpr (sizeof(T) == 8) {
    return hn::LoadU(wide, tokens);
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return hn::PromoteTo(wide, hn::LoadU(narrow, tokens));
  } else if constexpr (std::is_same_v<T, std::uint32_t>) {
    const hn::RebindToUnsigned<decltype(wide)> unsigned_wide;
    return hn::BitCast(wide, hn::PromoteTo(unsigned_wide, hn::LoadU(narrow, tokens)));
  } else {
    const hn::Rebind<std::int32_t, decltype(wide)> half;
    return hn::PromoteTo(wide, hn::PromoteTo(half, hn::LoadU(narrow, tokens)));
  }
}

template <class T>
void widen_as(const std::byte* bytes, std::size_t count, std::int64_t* HWY_RESTRICT out,
              bool is_streamed) {
  constexpr std::size_t kLineBytes = 64;
  constexpr std::size_t kLineTokens = kLineBytes / sizeof(std::int64_t);
  const hn::ScalableTag<std::int64_t> wide;
  const T* HWY_RESTRICT tokens = reinterpret_cast<const T*>(bytes);
  std::size_t n = 0;
  if (is_streamed) {
    // A line that is streamed only in part is far slower than one that is stored.
    for (; n < count && reinterpret_cast<std::uintptr_t>(out + n) % kLineBytes != 0; ++n) {
      out[n] = std::int64_t{tokens[n]};
    }
    const std::size_t step = std::max(kLineTokens, hn::Lanes(wide));
    for (; n + step <= count; n += step) {
      for (std::size_t lane = 0; lane < step; lane += hn::Lanes(wide)) {
        hn::Stream(load_wide(tokens + n + lane), wide, out + n + lane);
      }
    }
  }
  for (; n + hn::Lanes(wide) <= count; n += hn::Lanes(wide)) {
    hn::StoreU(load_wide(tokens + n), wide, out + n);
  }
  for (; n < count; ++n) out[n] = std::int64_t{tokens[n]};
}

void widen_any(const std::byte* tokens, std::size_t count, TokenType type, std::int64_t* out,
               bool is_streamed) {
  auto* kernel = widen_as<std::int64_t>;
  if (type.bytes == 1) kernel = type.is_signed ? widen_as<std::int8_t> : widen_as<std::uint8_t>;
  if (type.bytes == 2) kernel = type.is_signed ? widen_as<std::int16_t> : widen_as<std::uint16_t>;
  if (type.bytes == 4) kernel = type.is_signed ? widen_as<std::int32_t> : widen_as<std::uint32_t>;
  kernel(tokens, count, out, is_streamed);
}

void mark_each(const std::int64_t* tokens, std::size_t count, std::int64_t wanted, bool* marks) {
  const hn::ScalableTag<std::int64_t> wide;
  const auto goal = hn::Set(wide, wanted);
  for (std::size_t n = 0; n < count; n += hn::Lanes(wide)) {
    const std::size_t stop = n + hn::Lanes(wide);
    if (stop <= count && hn::AllFalse(wide, hn::Eq(hn::LoadU(wide, tokens + n), goal))) continue;
    for (std::size_t each = n; each < std::min(stop, count); ++each) {
      if (tokens[each] == wanted) marks[each] = true;
    }
  }
}

}  // namespace feedline::pipeline::tokens::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace feedline::pipeline::tokens {

HWY_EXPORT(widen_any);
HWY_EXPORT(mark_each);

void swap_bytes(std::byte* tokens, std::size_t count, std::size_t bytes) {
  for (std::size_t n = 0; n < count; ++n)
    std::reverse(tokens + n * bytes, tokens + (n + 1) * bytes);
}

void widen(const std::byte* tokens, std::size_t count, TokenType type, std::int64_t* out,
           bool is_streamed) {
  HWY_DYNAMIC_DISPATCH(widen_any)(tokens, count, type, out, is_streamed);
}

void end_streaming() { hwy::FlushStream(); }

void mark_equal(const std::int64_t* tokens, std::size_t count, std::int64_t wanted, bool* marks) {
  HWY_DYNAMIC_DISPATCH(mark_each)(tokens, count, wanted, marks);
}

}  // namespace feedline::pipeline::tokens
#endif
