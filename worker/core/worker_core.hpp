#pragma once

#include <map>
#include <optional>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/protocol/sessions.hpp"
#include "actors/protocol/uplink.hpp"
#include "worker/core/job_runner.hpp"
#include "worker/core/meters.hpp"
#include "worker/core/trials.hpp"

namespace feedline::worker {

struct WorkerConfig {
  protocol::Incarnation incarnation = 0;
  std::string broker_endpoint;
  std::string own_endpoint;
  std::uint32_t executors = 1;  // The limit on running tasks, over all jobs.
  std::string name = {};
  bool is_shared = false;    // Its clients may be on other hosts, and it outlives them.
  int idle_limit_ticks = 0;  // If not 0, it exits once it has had no job for this long.
};

// Takes jobs from clients and leases from the broker, and shares its executors between the jobs. A
// job lasts as long as the link on which its client opened it.
class WorkerCore : public protocol::Core {
 public:
  // Within the 30 s that Kubernetes and Slurm allow before they kill.
  static constexpr int kDrainLimitTicks = 100;

  explicit WorkerCore(const WorkerConfig& config);
  WorkerCore(const WorkerCore&) = delete;
  WorkerCore& operator=(const WorkerCore&) = delete;

  protocol::Effects handle(protocol::Event event, protocol::Time now) override;

  protocol::MetricValues metrics() const { return meters_.metrics(load()); }
  std::string unready_reason() const override;

  // What its processes take, which only the runtime can measure.
  void note_memory(std::uint64_t bytes) { meters_.memory_bytes = bytes; }

 private:
  Meters::Load load() const;
  void receive(protocol::LinkId link, protocol::Message& message);
  void from_broker(protocol::Message& message);
  void from_client(protocol::LinkId link, protocol::Message& message);
  void from_executor(JobRunner& job, protocol::LinkId link, protocol::Message& message);
  void from_template(JobRunner& job, protocol::LinkId link, protocol::Message& message);
  void greet(protocol::LinkId link, const protocol::Hello& hello);
  void lose(const protocol::LinkDown& loss);
  void drop_link(protocol::LinkId link, const std::string& fault = {});
  void tick();
  void report_outage();
  void terminate();
  void exit_if_done();
  void fetch_parts(JobRunner& job);
  void take_part(JobRunner& job, const protocol::Part& part);
  void offer_jobs();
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
  DismissedExecutors dismissed_;
  std::map<protocol::JobId, JobRunner> jobs_;
  Trials trials_{jobs_, dismissed_};
  std::map<std::string, std::weak_ptr<protocol::Memory>> parts_;  // The open jobs', by digest.
  Counters counters_;
  std::optional<int> draining_ticks_;
  int idle_ticks_ = 0;
  bool has_joined_ = false;  // As the log last had it.
  std::string logged_outage_;
  std::optional<protocol::Time> last_event_;
  Meters meters_;
  protocol::Effects out_;
};

}  // namespace feedline::worker
