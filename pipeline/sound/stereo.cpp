#include "pipeline/sound/stereo.hpp"

namespace feedline::pipeline::sound {

void mix_stereo(const std::int16_t* pairs, std::span<float> out) {
  for (std::size_t n = 0; n < out.size(); ++n) {
    out[n] = static_cast<float>(pairs[2 * n] + pairs[2 * n + 1]) / 65'536;
  }
}

}  // namespace feedline::pipeline::sound
