#pragma once

#include <map>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/protocol/sessions.hpp"
#include "actors/protocol/uplink.hpp"
#include "worker/core/job_runner.hpp"

namespace feedline::worker {

struct WorkerConfig {
  protocol::Incarnation incarnation = 0;
  std::string broker_endpoint;
  std::string own_endpoint;
  std::uint32_t executors = 1;  // The limit on running tasks, over all jobs.
};

// Takes jobs from clients and leases from the broker, and shares its executors between the jobs. A
// job lasts as long as the link on which its client opened it.
class WorkerCore : public protocol::Core {
 public:
  explicit WorkerCore(const WorkerConfig& config);

  protocol::Effects handle(protocol::Event event, protocol::Time now) override;

  protocol::Readings readings() const;

 private:
  void receive(protocol::LinkId link, protocol::Message& message);
  void from_broker(protocol::Message& message);
  void from_client(protocol::LinkId link, protocol::Message& message);
  void from_executor(JobRunner& job, protocol::LinkId link, protocol::Message& message);
  void from_template(JobRunner& job, protocol::LinkId link, protocol::Message& message);
  void greet(protocol::LinkId link, const protocol::Hello& hello);
  void lose(const protocol::LinkDown& loss);
  void expel(protocol::LinkId link);
  void tick();
  void open_job(protocol::LinkId client, protocol::OpenJob job);
  void close_job(protocol::JobId id);
  void report_finished();
  void start_tasks();

  JobRunner* find_job(protocol::JobId id);
  JobRunner* job_of_executor(protocol::LinkId link);
  JobRunner* job_of_template(protocol::LinkId link);  // Any one of those that share it.
  std::size_t total(std::size_t (JobRunner::*count)() const) const;

  WorkerConfig config_;
  protocol::Uplink broker_;
  protocol::Sessions clients_;
  std::map<protocol::JobId, JobRunner> jobs_;
  Counters counters_;
  protocol::Time last_event_{};
  protocol::Time waited_{};
  std::uint64_t executor_deaths_ = 0;
  protocol::Effects out_;
};

}  // namespace feedline::worker
