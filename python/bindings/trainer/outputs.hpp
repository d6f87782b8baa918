#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "pipeline/plan/native_job.hpp"

// Ops and decoders, as feedline.ops and feedline.decode describe them.
namespace feedline::python {

using OpTuple =
    std::tuple<std::string, decltype(pipeline::OpSpec::numbers), decltype(pipeline::OpSpec::words)>;
using OutputTuple = std::tuple<std::string, std::uint32_t, std::string, std::vector<OpTuple>, bool>;

std::vector<pipeline::OpSpec> to_specs(const std::vector<OpTuple>& ops);
std::vector<pipeline::Output> to_outputs(const std::vector<OutputTuple>& described);

}  // namespace feedline::python
