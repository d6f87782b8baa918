#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "actors/protocol/fields.hpp"
#include "actors/protocol/reading.hpp"
#include "actors/protocol/task.hpp"

namespace feedline::protocol {

using Incarnation = std::uint64_t;  // Random; one life of a client or worker.
using LeaseId = std::uint64_t;      // Counted by a broker, from 1.
using SlotId = std::uint64_t;       // Counted by a worker, from 1, and never reused.

inline constexpr SlotId kNoSlot = 0;

// Shared memory that travels beside a message, not in it. Cores hold it and pass it on unread.
class Memory {
 public:
  virtual ~Memory() = default;
};
using Attachment = std::shared_ptr<Memory>;

// The first message on every link, from the side that dialled.
struct Hello {
  Incarnation sender = 0;
  std::uint64_t attempt = 0;    // Grows with each dial, so that the newer of two links is known.
  Incarnation addressee = 0;    // The worker that a client means to reach.
  std::string endpoint = {};    // Where clients dial this worker; empty for a client.
  std::uint32_t executors = 0;  // How many tasks this worker runs at once.
  FEEDLINE_FIELDS(sender, attempt, addressee, endpoint, executors)
};

// To the broker, which answers with another.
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
  FEEDLINE_FIELDS(worker, endpoint, executors)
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

// Client to worker, and worker to each executor of the job. Only executors read the definition.
struct OpenJob {
  JobId job = 0;
  std::uint32_t executors = 0;  // The most of its tasks that one worker may run at once.
  std::string definition;
  Attachment attachment = {};  // The job's bulk data.
  FEEDLINE_FIELDS(job, executors, definition)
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
  std::vector<Failure> condemned;  // Samples that kill executors; they fail without being run.
  SlotId slot = kNoSlot;
  SlotId fresh_slot = kNoSlot;
  Attachment attachment = {};  // The memory of `slot`, if the receiver has not had it before.
  FEEDLINE_FIELDS(task, condemned, slot, fresh_slot)
};

// Executor to worker, and worker to client.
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

// Client to its private broker and worker, which answer with Metrics.
struct AskMetrics {
  FEEDLINE_FIELDS()
};

struct Metrics {
  Readings readings;
  FEEDLINE_FIELDS(readings)
};

// A message's place in this list is its tag on the wire, so add new ones at the end.
using Message = std::variant<Hello, Ping, Submit, Settle, WorkerJoined, WorkerLeft, Offer, Withdraw,
                             Lease, Revoke, Finished, OpenJob, CloseJob, Run, Result, Release,
                             Retire, AskMetrics, Metrics>;

}  // namespace feedline::protocol
