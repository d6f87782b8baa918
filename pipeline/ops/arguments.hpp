#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/plan/native_job.hpp"
#include "pipeline/plan/plan.hpp"

namespace feedline::pipeline {

// Reads an op's arguments. A wrong one throws std::invalid_argument with its name, rule and value.
class Arguments {
 public:
  explicit Arguments(const OpSpec& spec) : spec_(spec) {}

  // `counts` lists how many values there may be; an absent argument has none.
  std::vector<double> reals(const std::string& name,
                            std::initializer_list<std::size_t> counts) const;
  std::vector<int> integers(const std::string& name, std::initializer_list<std::size_t> counts,
                            int lowest, int highest = kMaxSide) const;

  // The word's place in `choices`.
  std::size_t choice(const std::string& name,
                     std::initializer_list<std::string_view> choices) const;

  Size size() const;           // "size": a side, or (height, width).
  Filter filter() const;       // "interpolation".
  double probability() const;  // "p".

  // `rule` completes "NAME must ...".
  void require(bool holds, const std::string& name, std::string_view rule) const;

 private:
  const OpSpec& spec_;
};

}  // namespace feedline::pipeline
