#include "commands/status_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace feedline::commands {
namespace {

using namespace protocol;
using Json = nlohmann::ordered_json;

template <class Row>
double rate(const Row& row, const std::vector<Row>& earlier, std::uint64_t Row::*id, Time between) {
  const auto same = std::ranges::find(earlier, row.*id, id);
  const std::uint64_t before =
      same != earlier.end() && same->batches <= row.batches ? same->batches : 0;
  return std::round(10 * static_cast<double>(row.batches - before) / between.count()) / 10;
}

Json describe(const StatusReport& report) {
  Json workers = Json::array();
  for (const WorkerStatus& worker : report.latest.workers) {
    workers.push_back({{"name", as_label(worker.name)},
                       {"address", as_label(worker.endpoint)},
                       {"state", worker.is_draining ? "draining" : "ready"},
                       {"executors", worker.executors},
                       {"leased_tasks", worker.leases},
                       {"batches_per_second", rate(worker, report.earlier.workers,
                                                   &WorkerStatus::incarnation, report.between)}});
  }
  Json jobs = Json::array();
  for (const JobStatus& job : report.latest.jobs) {
    jobs.push_back(
        {{"job", fmt::format("{:016x}", job.job)},
         {"trainer", as_label(job.trainer)},
         {"workers", job.workers},
         {"pending_tasks", job.pending},
         {"leased_tasks", job.leases},
         {"batches_per_second", rate(job, report.earlier.jobs, &JobStatus::job, report.between)}});
  }
  return {{"broker", report.broker}, {"workers", workers}, {"jobs", jobs}};
}

// A column for each key of the rows.
std::string table(const Json& rows) {
  if (rows.empty()) return "";
  std::vector<std::string> lines(rows.size() + 1);
  for (const auto& column : rows.front().items()) {
    std::vector cells{column.key()};
    std::ranges::replace(cells.front(), '_', ' ');
    for (const Json& row : rows) {
      const Json& value = row.at(column.key());
      cells.push_back(value.is_string() ? value.get<std::string>() : value.dump());
    }
    const std::size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (std::size_t i = 0; i < cells.size(); ++i) {
      lines[i] += column.value().is_string() ? fmt::format("  {:<{}}", cells[i], width)
                                             : fmt::format("  {:>{}}", cells[i], width);
    }
  }
  return fmt::format("{}\n", fmt::join(lines, "\n"));
}

}  // namespace

std::string StatusReport::json() const { return describe(*this).dump() + "\n"; }

std::string StatusReport::text() const {
  const Json pool = describe(*this);
  return fmt::format("{} has {} worker(s)\n{}and {} job(s)\n{}", broker, latest.workers.size(),
                     table(pool.at("workers")), latest.jobs.size(), table(pool.at("jobs")));
}

}  // namespace feedline::commands
