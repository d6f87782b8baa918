#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/protocol/uplink.hpp"
#include "trainer_client/core/index_sequence.hpp"
#include "trainer_client/core/stall_report.hpp"
#include "trainer_client/core/task_queue.hpp"
#include "trainer_client/core/trials.hpp"
#include "trainer_client/core/worker_links.hpp"

namespace feedline::client {

using IteratorId = std::uint64_t;

struct ClientConfig {
  protocol::Incarnation incarnation = 0;
  std::string broker_endpoint;
  std::string name = {};
  bool is_shared = false;  // The pool may be on other hosts.
};

struct JobRequest {
  protocol::OpenJob open;  // For a shared pool, with a label in `parts` for each attachment.
  std::uint64_t prefetch_bytes = 0;  // For each of its iterators.
  std::uint64_t batch_bytes = 0;     // If known in advance;
  std::uint64_t assumed_bytes = 0;   // or else what to assume until it is. With 0, one task runs.
};

// What a job's code has printed and logged.
struct JobOutput {
  static constexpr std::size_t kMaxBytes = 16U << 20U;

  std::vector<std::string> records;
  std::size_t bytes = 0;
  std::uint64_t dropped = 0;  // Records that came when there was no room.
};

// In batches.
struct QueueDepths {
  std::uint64_t in_flight = 0;
  std::uint64_t ready = 0;
};

// The only source of truth about a trainer's tasks: one is finished when its result is here, and
// whatever is not is submitted again to each new broker. The network's events and the trainer's
// calls both add effects to `out`, which must be carried out in the order in which they were added.
class ClientCore {
 public:
  // An iterator's queue is sized for at most this many executors, which keeps a client within
  // kMaxTasksPerClient.
  static constexpr std::uint64_t kMaxExecutors = 1024;

  explicit ClientCore(const ClientConfig& config);

  void handle(protocol::Event event, protocol::Effects& out);

  void open_job(JobRequest request, protocol::Effects& out);
  void close_job(protocol::JobId id, protocol::Effects& out);

  // An iterator gives the batches from `start` on, epoch after epoch, until it is stopped or its
  // job is closed. `start` has a batch.
  IteratorId start(protocol::JobId job, const IndexSequence& order, Position start,
                   protocol::Effects& out);
  // One that runs the tasks which it is supplied with. If `lanes` is not 0, it is one of that many
  // which share a byte limit, and it runs its tasks one after another on an executor of its own.
  IteratorId start_supplied(protocol::JobId job, std::uint32_t lanes);
  void supply(IteratorId id, protocol::Task task, protocol::Effects& out);

  void stop(IteratorId id, protocol::Effects& out);
  bool is_running(IteratorId id) const { return iterators_.contains(id); }

  // Asks to be told when the job's dismissed executors, such as those of stopped lanes, have
  // exited. With `dismisses_all`, it first stops all of the job's iterators and dismisses the rest.
  void watch_exits(protocol::JobId job, bool dismisses_all, protocol::Effects& out);
  bool have_exited(protocol::JobId job) const;

  // The job's executors that a private worker has not yet reaped: each one's lane, or 0, by pid.
  std::map<std::uint64_t, IteratorId> processes(protocol::JobId job) const;

  // The next batch, if it has come. Its loan must be released once no view of it is left.
  std::optional<Delivery> take(IteratorId id, protocol::Effects& out);
  void release(const Loan& loan, bool reusable, protocol::Effects& out);

  // Asks what holds up the iterator's oldest task. The answer, if any, comes a little later.
  void inspect(IteratorId id, protocol::Effects& out);
  std::optional<StallReport> stall_report(IteratorId id) const;

  // Why a shared pool can give no batches just now.
  std::optional<protocol::Outage> outage() const;

  // How many tasks the pool can run at once, with at most `per_worker` on each worker.
  std::uint64_t executors(std::uint32_t per_worker) const;

  JobOutput take_output(protocol::JobId job);
  QueueDepths depths(protocol::JobId job) const;

  // The latest that the broker and a private worker have reported; at most a tick old while they
  // run.
  protocol::MetricValues pool_metrics() const;

 private:
  struct Iterator {
    protocol::JobId job = 0;
    std::optional<IndexSequence> order = {};  // If it draws its own tasks,
    Position next = {};
    std::deque<protocol::Task> supplied = {};  // and otherwise those not yet issued.
    std::uint32_t lanes = 0;
    TaskQueue tasks = {};
    protocol::Incarnation home = protocol::kAnyWorker;  // A lane's worker, once it has one.
    std::pair<protocol::Incarnation, std::uint64_t> opener = {};  // Of its first result.
    std::optional<StallReport> stall_report = {};
  };

  struct ExitWatch {
    std::uint64_t serial = 0;
    std::set<protocol::LinkId> awaited;
  };

  void stop_all(protocol::JobId job, protocol::Effects& out);
  void from_broker(protocol::Message& message, protocol::Effects& out);
  void from_worker(WorkerLinks::Worker& worker, protocol::Message& message, protocol::Effects& out);
  void accept(WorkerLinks::Worker& worker, protocol::Result& result, protocol::Effects& out);
  void refuse_second_executor(Iterator& lane, std::uint64_t number, Delivery& delivery,
                              protocol::Effects& out);
  void keep(protocol::Output output);
  void keep(const WorkerLinks::Worker& worker, const protocol::Activity& seen);
  void send_part(protocol::LinkId link, const protocol::Want& want, protocol::Effects& out) const;
  protocol::Task* awaited(const protocol::TaskKey& key);  // Or null.
  protocol::Input input_of(const protocol::TaskKey& key);
  void want_trial(protocol::LinkId link, const protocol::TaskKey& key, protocol::Effects& out);
  void judge(protocol::Effects& out);
  void recall_fatal(protocol::JobId job, protocol::Effects& out);
  void fail(const protocol::TaskKey& key, const std::string& error, protocol::Effects& out);
  std::vector<protocol::TaskKey> outstanding(protocol::JobId job) const;
  void resubmit(protocol::Effects& out);
  protocol::OpenJob opening(const JobRequest& job) const;
  void place_lane(IteratorId id, protocol::Effects& out);
  void tick(protocol::Effects& out);
  void dial_workers(protocol::Effects& out);
  void refill(IteratorId id, protocol::Effects& out);
  void submit(std::vector<protocol::Task> tasks, protocol::Effects& out) const;

  bool is_shared_;
  protocol::LinkId last_link_ = protocol::kNoLink;
  protocol::Uplink broker_;
  WorkerLinks workers_;
  Trials trials_;
  bool has_counted_loss_ = false;  // In the broker's stead, since it was last up.
  std::map<protocol::JobId, JobRequest> jobs_;
  std::map<protocol::JobId, JobOutput> output_;
  std::map<protocol::JobId, ExitWatch> exit_watches_;
  std::map<IteratorId, Iterator> iterators_;
  IteratorId last_iterator_ = 0;
  protocol::MetricValues broker_metrics_;
  protocol::MetricValues worker_metrics_;
};

}  // namespace feedline::client
