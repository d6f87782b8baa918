#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace feedline::pipeline::sound {

// The borders of the MP3 frames that follow one another from the start of `bytes`: 0, then each
// frame's end. The last frame may end past `bytes`. They stop at whatever is not a frame of
// layer III with the version, rate and number of channels of the header `like`.
std::vector<std::int64_t> mp3_borders(std::span<const std::uint8_t> bytes, std::uint32_t like);

}  // namespace feedline::pipeline::sound
