#include "pipeline/sound/mp3_frames.hpp"

#include <array>

namespace feedline::pipeline::sound {
namespace {

constexpr std::uint32_t kSyncAndLayer = 0xFFE6'0000;
constexpr std::uint32_t kLayer3 = 0xFFE2'0000;
constexpr std::uint32_t kVersionAndRate = 0x0018'0C00;

bool is_mono(std::uint32_t header) { return (header & 0xC0) == 0xC0; }

// By a header's third byte. 0 is for a bit rate that is free or forbidden, or another sample rate.
std::array<std::uint16_t, 256> frame_sizes(std::uint32_t like) {
  constexpr std::array kRates{44'100, 48'000, 32'000};
  constexpr std::array kFirstKbps{32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320};
  constexpr std::array kLaterKbps{8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160};
  std::array<std::uint16_t, 256> sizes{};
  const std::uint32_t version = like >> 19 & 3;
  const std::uint32_t rate_code = like >> 10 & 3;
  if ((like & kSyncAndLayer) != kLayer3 || version == 1 || rate_code == 3) return sizes;
  const bool is_first = version == 3;
  const int rate = kRates[rate_code] / (is_first ? 1 : version == 2 ? 2 : 4);
  for (std::uint32_t code = 1; code < 15; ++code) {
    const int bytes = is_first ? 144'000 * kFirstKbps[code - 1] : 72'000 * kLaterKbps[code - 1];
    for (std::uint32_t low = 0; low < 4; ++low) {
      sizes[code << 4 | rate_code << 2 | low] = bytes / rate + (low >> 1);
    }
  }
  return sizes;
}

}  // namespace

std::vector<std::int64_t> mp3_borders(std::span<const std::uint8_t> bytes, std::uint32_t like) {
  const std::array sizes = frame_sizes(like);
  std::vector<std::int64_t> borders{0};
  for (std::int64_t at = 0; at + 4 <= std::ssize(bytes);) {
    const std::uint8_t* head = bytes.data() + at;
    const std::uint32_t header = std::uint32_t{head[0]} << 24 | std::uint32_t{head[1]} << 16 |
                                 std::uint32_t{head[2]} << 8 | head[3];
    const bool is_other = ((header ^ like) & (kSyncAndLayer | kVersionAndRate)) != 0;
    if (is_other || is_mono(header) != is_mono(like) || sizes[head[2]] == 0) break;
    at += sizes[head[2]];
    borders.push_back(at);
  }
  return borders;
}

}  // namespace feedline::pipeline::sound
