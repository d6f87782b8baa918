#pragma once

#include <cstddef>
#include <span>

namespace feedline::sys {

// memcpy that bypasses the cache where the processor can, and so does not first read the memory
// that it overwrites. It pays when the target is too large to be in the cache.
void stream_copy(std::byte* target, std::span<const std::byte> source);

}  // namespace feedline::sys
