#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace feedline::pipeline::sound {

// Changes a signal's rate with a Kaiser-windowed sinc. It passes what is below 85% of the lower
// rate's Nyquist frequency, and takes 100 dB off what is above 105% of it. Output 0 is at the
// time of input 0, and each output is summed in one order, so a stretch has the bits that it has
// in the whole. Any number of threads may use it.
class Resampler {
 public:
  static constexpr int kLeastRate = 1'000;
  static constexpr int kMostRate = 768'000;

  Resampler(int stored_rate, int rate);

  // The range of inputs that the outputs in [start, stop) depend on. It may begin below 0.
  std::pair<std::int64_t, std::int64_t> inputs_for(std::int64_t start, std::int64_t stop) const;

  // Fills `out` with the outputs from `start` on. The signal is `stored` from `stored_start` on,
  // and zero elsewhere.
  void run(std::span<const float> stored, std::int64_t stored_start, std::span<float> out,
           std::int64_t start) const;

 private:
  std::int64_t first_input(std::int64_t output) const;
  void weigh(std::int64_t output, float* tile) const;

  std::int64_t up_, down_;    // The ratio of the rates, in lowest terms.
  std::int64_t reach_;        // Inputs that count on each side of an output.
  std::int64_t rows_;         // Inputs that count for a tile of outputs.
  std::int64_t period_;       // Outputs after which the weights repeat.
  std::vector<float> tiles_;  // A period's weights, or none if they would be too many.
};

}  // namespace feedline::pipeline::sound
