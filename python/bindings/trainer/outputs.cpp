#include "python/bindings/trainer/outputs.hpp"

#include <map>

namespace feedline::python {

std::vector<pipeline::OpSpec> to_specs(const std::vector<OpTuple>& ops) {
  std::vector<pipeline::OpSpec> specs;
  specs.reserve(ops.size());
  for (const auto& [name, numbers, words] : ops) specs.push_back({name, numbers, words});
  return specs;
}

std::vector<pipeline::Output> to_outputs(const std::vector<OutputTuple>& described) {
  using Kind = pipeline::Output::Kind;
  const std::map<std::string, Kind> kinds{
      {"image", Kind::kImage}, {"int", Kind::kInt}, {"float", Kind::kFloat}};
  std::vector<pipeline::Output> outputs;
  outputs.reserve(described.size());
  for (const auto& [kind, column, key, ops, channels_first] : described) {
    outputs.push_back({kinds.at(kind), column, key, to_specs(ops),
                       channels_first ? pipeline::Layout::kChw : pipeline::Layout::kHwc});
  }
  return outputs;
}

}  // namespace feedline::python
