#include "feedline/ops.hpp"

#include "trainer_client/api/definitions.hpp"

namespace feedline {

ops::Op::Op(std::string op_name, Numbers op_numbers, Words op_words)
    : name(std::move(op_name)), numbers(std::move(op_numbers)), words(std::move(op_words)) {
  [[maybe_unused]] const pipeline::Recipe checked(specs({*this}));
}

std::vector<pipeline::OpSpec> specs(const std::vector<ops::Op>& transform) {
  std::vector<pipeline::OpSpec> specs;
  specs.reserve(transform.size());
  for (const ops::Op& op : transform) specs.push_back({op.name, op.numbers, op.words});
  return specs;
}

}  // namespace feedline
