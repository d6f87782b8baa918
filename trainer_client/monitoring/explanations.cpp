#include "trainer_client/monitoring/explanations.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <filesystem>

namespace feedline::client {

std::string explain_stall(const std::optional<StallReport>& report, const std::string& subject) {
  if (report && !report->pool_outage.empty()) return ": " + report->pool_outage;
  const std::string start =
      fmt::format(" for {}; {}", subject,
                  report && !report->worker.empty() ? "on " + report->worker + ", " : "");
  if (!report || report->seen.stack.empty())
    return start + "check that its storage answers and that no feedline process is stopped";
  constexpr std::array kDoings{"its executor is at",
                               "executors are busy with other batches, one of them at",
                               "executors are still starting, at"};
  const std::string& stack = report->seen.stack;
  return fmt::format("{}{}:\n{}", start, kDoings.at(static_cast<std::size_t>(report->seen.doing)),
                     stack.substr(0, stack.find_last_not_of('\n') + 1));
}

std::optional<std::string> explain_missing(const protocol::Failure& failure,
                                           const std::string& worker) {
  std::error_code ignored;
  if (std::filesystem::exists(failure.missing_path, ignored)) {
    return fmt::format(
        "{:?} is on this host but not on {}; mount the data at the same path on every worker",
        failure.missing_path, worker);
  }
  if (std::getenv(failure.missing_variable.c_str()) == nullptr) return std::nullopt;
  return fmt::format(
      "the variable {} is set on this host but not on {}; to send it, list it in "
      "FEEDLINE_FORWARD_ENV",
      failure.missing_variable, worker);
}

protocol::Failure attribute(protocol::Failure failure, const std::string& worker) {
  if (worker.empty()) return failure;
  if (auto explanation = explain_missing(failure, worker))
    return {std::nullopt, std::move(*explanation)};
  failure.message += " (on " + worker + ")";
  return failure;
}

}  // namespace feedline::client
