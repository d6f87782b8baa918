#pragma once

#include <optional>
#include <vector>

#include "pipeline/plan/geometry.hpp"
#include "pipeline/plan/retouch.hpp"

namespace feedline::pipeline {

enum class Filter : std::uint8_t { kBilinear, kBicubic, kLanczos, kBox };
enum class Border : std::uint8_t { kConstant, kEdge, kReflect, kSymmetric };

// The place in [0, size) that stands for `at`, which may lie outside, as in numpy.pad.
int fold(int at, int size, Border border);

// What a step does along x or along y: it resamples `window` of its input to `resampled` pixels,
// and output pixel i is then resampled pixel picks[i]. Crops, flips and padding only edit `picks`.
struct Axis {
  static constexpr int kFill = -1;

  Span window;
  int resampled = 0;
  std::vector<int> picks;
};

struct Resample {
  Axis x;
  Axis y;
  Filter filter = Filter::kBilinear;
  std::optional<Rgb> fill = {};         // The colour where either axis picks kFill.
  std::vector<Retouch> retouches = {};  // Done in turn to the whole of the step's output.
};

struct Padding {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
};

// How one sample's pixels will be made. Ops edit it and touch no pixel. The usual recipes are one
// step. Another is added to resize what has been resized, flipped or padded, to pad in a second
// colour, for a resize that starts along y, and to move pixels that have been retouched.
class Plan {
 public:
  explicit Plan(Size source);

  Size size() const;
  const std::vector<Resample>& steps() const { return steps_; }
  const std::vector<Erase>& erased_values() const { return erased_values_; }

  // The crop lies inside size(). Sides past kMaxSide throw std::runtime_error.
  void crop(int left, int top, Size size);
  // Pillow 13 starts along y where that shrinks the image much more, and older releases never do.
  void resize(Size size, Filter filter, bool may_start_along_y = true);
  void pad(Padding padding, Border border, Rgb fill);
  void flip_left_right();
  void flip_top_bottom();
  void retouch(const Retouch& retouch) { steps_.back().retouches.push_back(retouch); }
  // Comes after everything else, the value table included, and is in the output's units.
  void erase_values(const Erase& erase) { erased_values_.push_back(erase); }

 private:
  void begin_step(Size input);
  void end_retouching();
  Resample& step_to_flip();

  std::vector<Resample> steps_;
  std::vector<Erase> erased_values_;
};

}  // namespace feedline::pipeline
