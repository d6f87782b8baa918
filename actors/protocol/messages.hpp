#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "actors/protocol/fields.hpp"
#include "actors/protocol/metric_value.hpp"
#include "actors/protocol/status.hpp"
#include "actors/protocol/task.hpp"

namespace feedline::protocol {

using LeaseId = std::uint64_t;  // Counted by a broker, from 1.
using SlotId = std::uint64_t;   // Counted by a worker, from 1, and never reused.

inline constexpr SlotId kNoSlot = 0;

// The first message on every link, from the side that dialled.
struct Hello {
  Incarnation sender = 0;
  std::uint64_t attempt = 0;    // Grows with each dial, so that the newer of two links is known.
  Incarnation addressee = 0;    // The worker that a client means to reach.
  std::string endpoint = {};    // Where clients dial this worker; empty for a client.
  std::uint32_t executors = 0;  // How many tasks this worker runs at once.
  std::string name = {};        // For people: its host and process id.
  FEEDLINE_FIELDS(sender, attempt, addressee, endpoint, executors, name)
};

// To the broker, which answers with another. Also the answer to a Hello that has no other.
struct Ping {
  FEEDLINE_FIELDS()
};

// Client to broker.
struct Submit {
  std::vector<Task> tasks;
  FEEDLINE_FIELDS(tasks)
};

// Client to broker: these results have arrived, or are no longer wanted.
struct Settle {
  std::vector<TaskKey> keys;
  FEEDLINE_FIELDS(keys)
};

// Broker to client.
struct WorkerJoined {
  Incarnation worker = 0;
  std::string endpoint;
  std::uint32_t executors = 0;
  std::string name = {};
  FEEDLINE_FIELDS(worker, endpoint, executors, name)
};

// Broker to client, in answer to its Hello.
struct Roster {
  std::vector<WorkerJoined> workers;
  FEEDLINE_FIELDS(workers)
};

// Broker to client.
struct WorkerLeft {
  Incarnation worker = 0;
  FEEDLINE_FIELDS(worker)
};

// Worker to broker: it has this job's definition, and a link on which to deliver.
struct Offer {
  JobId job = 0;
  std::uint32_t executors = 0;
  FEEDLINE_FIELDS(job, executors)
};

// Worker to broker: the offer is over, and results already sent may have been lost.
struct Withdraw {
  JobId job = 0;
  FEEDLINE_FIELDS(job)
};

// Broker to worker.
struct Lease {
  LeaseId id = 0;
  Task task;
  FEEDLINE_FIELDS(id, task)
};

// Broker to worker: do not start this task.
struct Revoke {
  TaskKey key;
  FEEDLINE_FIELDS(key)
};

// Worker to broker: the result is on its way to the client.
struct Finished {
  LeaseId lease = 0;
  FEEDLINE_FIELDS(lease)
};

// Worker to broker: it is finishing what it has, and takes no more.
struct Drain {
  FEEDLINE_FIELDS()
};

// How to start the process that runs a job. With no command it is feedline-executor. A shared
// pool's worker puts its own Python in place of any command, and adds to its own environment.
struct Interpreter {
  std::vector<std::string> command = {};
  std::vector<std::string> environment = {};  // As NAME=value.
  std::string preamble = {};                  // What to do before any job: see Prepare.
  FEEDLINE_FIELDS(command, environment, preamble)
};

struct PartLabel {
  std::string digest;
  std::uint64_t bytes = 0;
  FEEDLINE_FIELDS(digest, bytes)
};

// Client to worker, and worker to each executor of the job. Only executors read the definition.
struct OpenJob {
  JobId job = 0;
  std::uint32_t executors = 0;  // The most of its tasks that one worker may run at once.
  std::string definition;
  std::vector<Attachment> attachments = {};  // The job's bulk data.
  Interpreter interpreter = {};
  double sample_timeout_seconds = 0;  // 0 for none.
  std::vector<PartLabel> parts = {};  // In a shared pool, these go in place of the attachments.
  std::uint32_t lost_workers = 0;     // While they were loading it, and none had done so.
  FEEDLINE_FIELDS(job, executors, definition, interpreter, sample_timeout_seconds, parts,
                  lost_workers)
};

// Worker to client: it does not have this one of the job's parts.
struct Want {
  JobId job = 0;
  std::uint32_t number = 0;
  FEEDLINE_FIELDS(job, number)
};

struct Part {
  JobId job = 0;
  std::uint32_t number = 0;
  std::uint64_t bytes = 0;
  Attachment attachment = {};
  FEEDLINE_FIELDS(job, number, bytes)
};

// Client to worker.
struct CloseJob {
  JobId job = 0;
  FEEDLINE_FIELDS(job)
};

// Worker to executor. The batch goes into `slot` if there is one and it is large enough, and
// otherwise into new memory, which becomes `fresh_slot`.
struct Run {
  Task task;
  std::vector<Failure> fatal_steps;  // Samples that kill executors; they fail without being run.
  SlotId slot = kNoSlot;
  SlotId fresh_slot = kNoSlot;
  Attachment attachment = {};  // The memory of `slot`, if the receiver has not had it before.
  std::uint32_t executor_number = 0;  // The executor's number among the job's, from 0.
  bool is_on_trial = false;           // The executor sends each Step, and waits for Proceed.
  FEEDLINE_FIELDS(task, fatal_steps, slot, fresh_slot, executor_number, is_on_trial)
};

// Executor to worker, and worker to client. A shared pool's client gets a copy of the slot's used
// bytes each time, and releases the slot at once.
struct Result {
  TaskKey key;
  Outcome outcome;
  SlotId slot = kNoSlot;
  Attachment attachment = {};  // The memory of `slot`, if the receiver has not had it before.
  FEEDLINE_FIELDS(key, outcome, slot)
};

// Client to worker: no view of the slot is left. A forked child may still see one that is not
// `reusable`.
struct Release {
  JobId job = 0;
  SlotId slot = kNoSlot;
  bool reusable = true;
  FEEDLINE_FIELDS(job, slot, reusable)
};

// Worker to client and executors: the slot will not be written again, so stop keeping it mapped.
struct Retire {
  SlotId slot = kNoSlot;
  FEEDLINE_FIELDS(slot)
};

// Client to the broker, or to a private worker, which answer with Metrics.
struct AskMetrics {
  FEEDLINE_FIELDS()
};

struct Metrics {
  MetricValues values;
  FEEDLINE_FIELDS(values)
};

// Worker to an interpreter with no job: do what jobs have in common, such as importing their
// libraries. It may be sent several, in any order, and each adds to what it has done.
struct Prepare {
  std::string preamble;
  FEEDLINE_FIELDS(preamble)
};

// Worker to a would-be template, which answers with Threads once it has done all it was sent.
struct AskThreads {
  FEEDLINE_FIELDS()
};

struct Threads {
  std::uint32_t count = 0;
  FEEDLINE_FIELDS(count)
};

// Worker to template. The new process becomes the worker's child, and sends a Hello whose sender is
// its process id. The link of a process that was exec'd gives one too.
struct Fork {
  std::vector<Attachment> attachments = {};  // Its socket and its progress cell.
  FEEDLINE_FIELDS()
};

// Client to worker: this iterator has stopped, so end the executor of its lane, if it has one.
struct CloseLane {
  JobId job = 0;
  std::uint64_t iterator = 0;
  FEEDLINE_FIELDS(job, iterator)
};

// Executor to worker, and worker to client: something that the job's code printed or logged.
struct Output {
  JobId job = 0;
  std::string record;
  FEEDLINE_FIELDS(job, record)
};

// Client to worker, and worker to an executor's link: what is holding this task up?
struct Inspect {
  TaskKey key;
  FEEDLINE_FIELDS(key)
};

// The answer, from the link to the worker and on to the client.
struct Activity {
  // What the process that was inspected is busy with.
  enum class Doing : std::uint8_t { kThisTask, kAnotherTask, kStarting, kLast = kStarting };

  TaskKey key;
  std::optional<std::uint64_t> sample = {};
  std::string stack = {};  // If it is a Python process.
  Doing doing = Doing::kThisTask;
  FEEDLINE_FIELDS(key, sample, stack, doing)
};

// Client to broker, which answers with Status.
struct AskStatus {
  FEEDLINE_FIELDS()
};

struct Status {
  std::vector<WorkerStatus> workers;
  std::vector<JobStatus> jobs;
  FEEDLINE_FIELDS(workers, jobs)
};

// Worker to client, for a task that it has been leased.
struct WantInput {
  TaskKey key;
  FEEDLINE_FIELDS(key)
};

// The answer, with no bytes if the task is no longer wanted. Also worker to executor, before a Run.
struct Input {
  TaskKey key;
  std::uint64_t bytes = 0;
  Attachment attachment = {};
  FEEDLINE_FIELDS(key, bytes)
};

// Worker to a Python executor: finish the task in hand, clean up as a process does, and exit.
struct Dismiss {
  FEEDLINE_FIELDS()
};

// Client to worker, which answers with Exited once none of the job's dismissed executors is left.
// It first dismisses those that are idle or work for iterators up to `last_iterator`, unless that
// is 0, and starts no more of those iterators' tasks.
struct WatchExits {
  JobId job = 0;
  std::uint64_t serial = 0;  // An answer is also one to all earlier requests.
  std::uint64_t last_iterator = 0;
  FEEDLINE_FIELDS(job, serial, last_iterator)
};

struct Exited {
  JobId job = 0;
  std::uint64_t serial = 0;
  FEEDLINE_FIELDS(job, serial)
};

// Private worker to client: an executor of a Python job has started, or has been reaped.
struct ExecutorStatus {
  JobId job = 0;
  std::uint64_t pid = 0;
  std::uint64_t lane = 0;  // The iterator that has it to itself, or 0.
  bool is_alive = false;
  FEEDLINE_FIELDS(job, pid, lane, is_alive)
};

// Shared worker to client.
struct Loaded {
  JobId job = 0;
  FEEDLINE_FIELDS(job)
};

// Worker to client, for a suspect that it has been leased, or that it is to load.
struct WantTrial {
  TaskKey key;
  FEEDLINE_FIELDS(key)
};

// The answer, once the outcome of the last trial is known. None comes for an unwanted task.
struct AllowTrial {
  TaskKey key;
  bool is_needed = true;    // If not, it is no longer a suspect.
  bool is_retrial = false;  // A worker has died in an earlier one.
  std::vector<Failure> fatal_steps = {};
  FEEDLINE_FIELDS(key, is_needed, is_retrial, fatal_steps)
};

// Executor to worker, and worker to client, which answers with Proceed: until the next of these or
// EndTrial, the worker does nothing but this. The first is the worker's own, and has no step.
struct Step {
  TaskKey key;
  std::optional<std::uint64_t> step = {};  // As the progress cell has it.
  FEEDLINE_FIELDS(key, step)
};

// Worker to client, which answers with Proceed: the worker's death would no longer prove anything.
struct EndTrial {
  TaskKey key;
  FEEDLINE_FIELDS(key)
};

struct Proceed {
  TaskKey key;
  FEEDLINE_FIELDS(key)
};

// Client to broker, for its log and metrics: it has given up something that ends workers.
struct GaveUp {
  FEEDLINE_FIELDS()
};

// A message's place in this list is its tag on the wire, so add new ones at the end.
using Message =
    std::variant<Hello, Ping, Submit, Settle, WorkerJoined, WorkerLeft, Offer, Withdraw, Lease,
                 Revoke, Finished, OpenJob, CloseJob, Run, Result, Release, Retire, AskMetrics,
                 Metrics, Prepare, AskThreads, Threads, Fork, CloseLane, Output, Inspect, Activity,
                 Roster, Drain, Want, Part, AskStatus, Status, WantInput, Input, Dismiss,
                 WatchExits, Exited, ExecutorStatus, Loaded, WantTrial, AllowTrial, Step, EndTrial,
                 Proceed, GaveUp>;

}  // namespace feedline::protocol
