#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/plan/native_job.hpp"
#include "pipeline/plan/plan.hpp"

namespace feedline::pipeline {

struct Range {
  double low = 0;
  double high = 0;
};

// Reads an op's arguments. A wrong one throws std::invalid_argument with its name, rule and value.
class Arguments {
 public:
  Arguments(const OpSpec& spec, bool follows_normalize)
      : spec_(spec), follows_normalize_(follows_normalize) {}

  bool follows_normalize() const { return follows_normalize_; }
  bool is_word(const std::string& name) const { return spec_.words.contains(name); }

  // `counts` lists how many values there may be; an absent argument has none.
  std::vector<double> reals(const std::string& name,
                            std::initializer_list<std::size_t> counts) const;
  std::vector<int> integers(const std::string& name, std::initializer_list<std::size_t> counts,
                            int lowest, int highest = kMaxSide) const;

  // (low, high), with no negative end.
  Range range(const std::string& name) const;

  // The word's place in `choices`.
  std::size_t choice(const std::string& name,
                     std::initializer_list<std::string_view> choices) const;

  Size size() const;           // "size": a side, or (height, width).
  Filter filter() const;       // "interpolation".
  double probability() const;  // "p".
  Rgb fill() const;            // "fill": a level, or one for each channel.

  // `rule` completes "NAME must ...".
  void require(bool holds, const std::string& name, std::string_view rule) const;

 private:
  const OpSpec& spec_;
  bool follows_normalize_;
};

}  // namespace feedline::pipeline
