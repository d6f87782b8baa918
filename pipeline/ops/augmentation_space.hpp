#pragma once

#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

// The 14 operations that RandAugment and TrivialAugmentWide choose from, each at several strengths.
class AugmentationSpace {
 public:
  // What the last bin stands for.
  struct Limits {
    double shear = 0;
    double shift_pixels = 0;  // A shift is these pixels plus this share of the side.
    double shift_share = 0;
    double degrees = 0;
    double enhancement = 0;
    int bits_dropped = 0;
  };

  // Reads "num_magnitude_bins", "interpolation" and "fill".
  AugmentationSpace(const Arguments& arguments, const Limits& limits);

  int bins() const { return bins_; }

  // Draws an operation and its sign.
  void apply_one(Plan& plan, Random& random, int bin) const;

 private:
  double magnitude(double first, double last, int bin) const;

  Limits limits_;
  int bins_;
  Warp::Sampling sampling_;
  Rgb fill_;
};

}  // namespace feedline::pipeline
