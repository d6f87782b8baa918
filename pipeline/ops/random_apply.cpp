#include "pipeline/ops/op.hpp"

namespace feedline::pipeline {

// The ops that it holds follow it in the list, and "count" includes those that they hold in turn.
Op make_RandomApply(const Arguments& arguments) {
  return {.edit = [](Plan& /*plan*/, Random& /*random*/) {},
          .keeps_size = true,
          .may_follow_normalize = true,
          .held = static_cast<std::size_t>(arguments.integers("count", {1}, 0).front()),
          .chance_of_held = arguments.probability()};
}

}  // namespace feedline::pipeline
