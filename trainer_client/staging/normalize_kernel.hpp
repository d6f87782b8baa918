#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FEEDLINE_HOST_AND_DEVICE __host__ __device__
#else
#define FEEDLINE_HOST_AND_DEVICE
#endif

namespace feedline::client {

// Turns a batch of uint8 RGB levels into normalised values, by a table of their bit patterns.
struct NormalizeLaunch {
  static constexpr int kTableSize = 3 * 256;

  const std::uint8_t* levels;
  void* values;
  std::uint64_t count;
  std::uint64_t channel_stride;  // 1 for HWC, and the pixels of an image for CHW.
  std::uint32_t value_bytes;     // 2 or 4.
  std::uint32_t table[kTableSize];
};

// The work of one of `threads` threads. `table` is a copy of launch.table in faster memory.
FEEDLINE_HOST_AND_DEVICE inline void normalize_share(const NormalizeLaunch& launch,
                                                     const std::uint32_t* table,
                                                     std::uint64_t thread, std::uint64_t threads) {
  // Steps through the channels without dividing in the loop, which is slow on a GPU.
  const std::uint64_t period = 3 * launch.channel_stride;
  const std::uint64_t advance = threads % period;
  std::uint64_t phase = thread % period;
  for (std::uint64_t i = thread; i < launch.count; i += threads) {
    const int row = phase < launch.channel_stride       ? 0
                    : phase < 2 * launch.channel_stride ? 256
                                                        : 512;
    const std::uint32_t bits = table[row + launch.levels[i]];
    if (launch.value_bytes == 4) {
      static_cast<std::uint32_t*>(launch.values)[i] = bits;
    } else {
      static_cast<std::uint16_t*>(launch.values)[i] = static_cast<std::uint16_t>(bits);
    }
    phase += advance;
    if (phase >= period) phase -= period;
  }
}

}  // namespace feedline::client
