#include "feedline/ops.hpp"

#include <algorithm>

#include "trainer_client/api/definitions.hpp"

namespace feedline {

ops::Op::Op(std::string op_name, Numbers op_numbers, Words op_words)
    : Op(std::move(op_name), std::move(op_numbers), std::move(op_words), {}) {}

ops::Op::Op(std::string op_name, Numbers op_numbers, Words op_words, std::vector<Op> op_held)
    : name(std::move(op_name)),
      numbers(std::move(op_numbers)),
      words(std::move(op_words)),
      held(std::move(op_held)) {
  // These allow the most after Normalize. Where they really stand is checked with the list.
  const auto may_follow = [](const Op& op) {
    return op.name == "RandomApply" || op.name == "RandomErasing";
  };
  std::vector<Op> transform{*this};
  if (may_follow(*this) && std::ranges::all_of(held, may_follow)) {
    transform.insert(transform.begin(), Normalize({0}, {1}));
  }
  [[maybe_unused]] const pipeline::Recipe checked(specs(transform));
}

std::vector<pipeline::OpSpec> specs(const std::vector<ops::Op>& transform) {
  std::vector<pipeline::OpSpec> specs;
  specs.reserve(transform.size());
  for (const ops::Op& op : transform) {
    specs.push_back({op.name, op.numbers, op.words});
    for (const ops::Op& inner : op.held) specs.push_back({inner.name, inner.numbers, inner.words});
  }
  return specs;
}

}  // namespace feedline
