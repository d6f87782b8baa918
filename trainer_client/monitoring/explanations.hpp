#pragma once

#include <optional>
#include <string>

#include "trainer_client/core/stall_report.hpp"

// What the user is told about a batch that is late, or that failed on another host.
namespace feedline::client {

// Follows "still waiting after 30 s". `subject` names the batch, or the report's step of it.
std::string explain_stall(const std::optional<StallReport>& report, const std::string& subject);

// Empty unless this host has the file or the variable that `worker` found missing.
std::optional<std::string> explain_missing(const protocol::Failure& failure,
                                           const std::string& worker);

// With its worker, if it has one. What only that worker lacks is no sample's fault.
protocol::Failure attribute(protocol::Failure failure, const std::string& worker);

}  // namespace feedline::client
