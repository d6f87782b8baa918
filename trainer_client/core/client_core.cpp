#include "trainer_client/core/client_core.hpp"

#include <algorithm>
#include <utility>

#include "actors/protocol/overloaded.hpp"

namespace feedline::client {

using namespace protocol;

namespace {

// For a lane's task until place_lane() finds it one. It cannot be leased, but shows as demand.
constexpr Incarnation kNoWorker = ~Incarnation{0};

bool is_well_formed(const Delivery& delivery) {
  const Outcome& outcome = delivery.outcome;
  return (delivery.memory || (outcome.bytes == 0 && outcome.tensors.empty())) &&
         std::ranges::all_of(outcome.tensors, [&](const TensorInfo& tensor) {
           return tensor.fits_in(outcome.bytes);
         });
}

}  // namespace

ClientCore::ClientCore(const ClientConfig& config)
    : is_shared_(config.is_shared),
      broker_(config.broker_endpoint, Hello{.sender = config.incarnation, .name = config.name}),
      workers_(Hello{.sender = config.incarnation, .name = config.name}, config.is_shared) {}

void ClientCore::handle(Event event, Effects& out) {
  std::visit(Overloaded{
                 [&](Received& received) {
                   if (broker_.is(received.link)) {
                     from_broker(received.message, out);
                   } else if (auto* const worker = workers_.hear(received.link, out)) {
                     from_worker(*worker, received.message, out);
                   }
                 },
                 [&](const LinkDown& loss) {
                   if (broker_.is(loss.link)) broker_.lost(loss);
                   if (workers_.has(loss.link)) trials_.lose(loss);
                   workers_.lose(loss, out);
                 },
                 [&](Tick) { tick(out); },
                 [](Terminate) {},
             },
             event);
}

void ClientCore::open_job(JobRequest request, Effects& out) {
  const JobId id = request.open.job;
  trials_.open_job(id);
  workers_.send_to_all(opening(request), out);
  jobs_.emplace(id, std::move(request));
}

void ClientCore::close_job(JobId id, Effects& out) {
  stop_all(id, out);
  trials_.close_job(id);
  exit_watches_.erase(id);
  jobs_.erase(id);
  output_.erase(id);
  workers_.send_to_all(CloseJob{id}, out);
}

IteratorId ClientCore::start(JobId job, const IndexSequence& order, Position start, Effects& out) {
  const IteratorId id = ++last_iterator_;
  if (jobs_.contains(job)) {
    iterators_.emplace(id, Iterator{job, order, start});
    refill(id, out);
  }
  return id;
}

IteratorId ClientCore::start_supplied(JobId job, std::uint32_t lanes) {
  const IteratorId id = ++last_iterator_;
  if (jobs_.contains(job)) iterators_.emplace(id, Iterator{.job = job, .lanes = lanes});
  return id;
}

void ClientCore::supply(IteratorId id, Task task, Effects& out) {
  if (!is_running(id)) return;
  iterators_.at(id).supplied.push_back(std::move(task));
  refill(id, out);
}

void ClientCore::stop(IteratorId id, Effects& out) {
  const auto stopped = iterators_.extract(id);
  if (!stopped) return;
  trials_.stop(stopped.mapped().job, id);
  Settle unwanted;
  for (const TaskQueue::Entry& entry : stopped.mapped().tasks.entries()) {
    if (entry.delivery) {
      release(entry.delivery->loan, true, out);
    } else {
      unwanted.keys.push_back(entry.task.key);
    }
  }
  broker_.send(std::move(unwanted), out);
  if (stopped.mapped().lanes > 0) workers_.send_to_all(CloseLane{stopped.mapped().job, id}, out);
}

void ClientCore::stop_all(JobId job, Effects& out) {
  for (auto next = iterators_.begin(); next != iterators_.end();) {
    const auto& [id, iterator] = *next++;
    if (iterator.job == job) stop(id, out);
  }
}

void ClientCore::watch_exits(JobId job, bool dismisses_all, Effects& out) {
  if (!jobs_.contains(job)) return;
  if (dismisses_all) stop_all(job, out);
  ExitWatch& watch = exit_watches_[job];
  watch.awaited = workers_.answering();
  workers_.send_to_all(WatchExits{job, ++watch.serial, dismisses_all ? last_iterator_ : 0}, out);
}

bool ClientCore::have_exited(JobId job) const {
  const auto found = exit_watches_.find(job);
  return found == exit_watches_.end() ||
         std::ranges::none_of(found->second.awaited,
                              [&](LinkId link) { return workers_.has(link); });
}

std::map<std::uint64_t, IteratorId> ClientCore::processes(JobId job) const {
  return workers_.processes(job);
}

std::optional<Delivery> ClientCore::take(IteratorId id, Effects& out) {
  std::optional<Delivery> delivery = iterators_.at(id).tasks.take();
  if (delivery) refill(id, out);
  return delivery;
}

void ClientCore::release(const Loan& loan, bool reusable, Effects& out) {
  if (loan.slot != kNoSlot && workers_.has(loan.link)) {
    out.emplace_back(Send{loan.link, Release{loan.job, loan.slot, reusable}});
  }
}

void ClientCore::inspect(IteratorId id, Effects& out) {
  if (!is_running(id)) return;
  Iterator& iterator = iterators_.at(id);
  iterator.stall_report.reset();
  if (const auto& entries = iterator.tasks.entries(); !entries.empty()) {
    workers_.send_to_all(Inspect{entries.front().task.key}, out);
  }
}

std::optional<StallReport> ClientCore::stall_report(IteratorId id) const {
  if (const auto cause = outage()) {
    StallReport stall_report;
    stall_report.pool_outage = cause->message;
    return stall_report;
  }
  return is_running(id) ? iterators_.at(id).stall_report : std::nullopt;
}

std::optional<Outage> ClientCore::outage() const {
  if (!is_shared_) return std::nullopt;
  return broker_.is_up() ? workers_.outage(broker_.endpoint()) : broker_.outage();
}

std::uint64_t ClientCore::executors(std::uint32_t per_worker) const {
  return std::min(workers_.executors(per_worker), kMaxExecutors);
}

JobOutput ClientCore::take_output(JobId job) {
  auto taken = output_.extract(job);
  return taken ? std::move(taken.mapped()) : JobOutput{};
}

QueueDepths ClientCore::depths(JobId job) const {
  QueueDepths depths;
  for (const auto& [id, iterator] : iterators_) {
    if (iterator.job != job) continue;
    for (const TaskQueue::Entry& entry : iterator.tasks.entries()) {
      (entry.delivery ? depths.ready : depths.in_flight) += entry.task.batches;
    }
  }
  return depths;
}

MetricValues ClientCore::pool_metrics() const {
  MetricValues metrics = broker_metrics_;
  metrics.insert(metrics.end(), worker_metrics_.begin(), worker_metrics_.end());
  return metrics;
}

void ClientCore::from_broker(Message& message, Effects& out) {
  broker_.heard();
  if (const auto* roster = std::get_if<Roster>(&message)) {
    for (const WorkerJoined& worker : roster->workers) {
      workers_.list(worker);
      trials_.list(worker);
    }
    dial_workers(out);
  } else if (const auto* joined = std::get_if<WorkerJoined>(&message)) {
    workers_.list(*joined);
    trials_.list(*joined);
    dial_workers(out);
  } else if (const auto* left = std::get_if<WorkerLeft>(&message)) {
    workers_.unlist(left->worker);
    trials_.unlist(left->worker);
  } else if (auto* const metrics = std::get_if<Metrics>(&message)) {
    broker_metrics_ = std::move(metrics->values);
  }
}

void ClientCore::from_worker(WorkerLinks::Worker& worker, Message& message, Effects& out) {
  if (auto* const result = std::get_if<Result>(&message)) {
    accept(worker, *result, out);
  } else if (const auto* retire = std::get_if<Retire>(&message)) {
    worker.slots.erase(retire->slot);
  } else if (auto* const output = std::get_if<Output>(&message)) {
    keep(std::move(*output));
  } else if (const auto* answer = std::get_if<Activity>(&message)) {
    keep(worker, *answer);
  } else if (const auto* want = std::get_if<Want>(&message)) {
    send_part(worker.link, *want, out);
  } else if (const auto* request = std::get_if<WantInput>(&message)) {
    out.emplace_back(Send{worker.link, input_of(request->key)});
  } else if (std::holds_alternative<Ping>(message)) {
    trials_.hear_ping(worker);
  } else if (const auto* loaded = std::get_if<Loaded>(&message)) {
    trials_.hear(worker.link, *loaded, out);
  } else if (const auto* suspect = std::get_if<WantTrial>(&message)) {
    want_trial(worker.link, suspect->key, out);
  } else if (const auto* step = std::get_if<Step>(&message)) {
    trials_.hear(worker.link, *step, out);
  } else if (const auto* end = std::get_if<EndTrial>(&message)) {
    trials_.hear(worker.link, *end, out);
  } else if (const auto* exited = std::get_if<Exited>(&message)) {
    const auto found = exit_watches_.find(exited->job);
    if (found != exit_watches_.end() && found->second.serial == exited->serial) {
      found->second.awaited.erase(worker.link);
    }
  } else if (const auto* status = std::get_if<ExecutorStatus>(&message)) {
    worker.executors.erase(status->pid);
    if (status->is_alive && !is_shared_) worker.executors[status->pid] = *status;
  } else if (auto* const metrics = std::get_if<Metrics>(&message)) {
    worker_metrics_ = std::move(metrics->values);
  }
}

void ClientCore::accept(WorkerLinks::Worker& worker, Result& result, Effects& out) {
  Delivery delivery{std::move(result.outcome), nullptr, {worker.link, result.key.job, result.slot}};
  if (is_shared_) {
    delivery.memory = std::move(result.attachment);
    delivery.worker = worker.title();
    release(std::exchange(delivery.loan, {}), true, out);
  } else if (result.slot != kNoSlot) {
    Attachment& known = worker.slots[result.slot];
    if (result.attachment) known = std::move(result.attachment);
    delivery.memory = known;
  }

  const auto found = iterators_.find(result.key.iterator);
  if (awaited(result.key) == nullptr ||
      (found->second.lanes > 0 && found->second.home != worker.address.worker)) {
    release(delivery.loan, true, out);
    // A lane's last task may have reached the worker after the lane was closed.
    if (found == iterators_.end()) {
      out.emplace_back(Send{worker.link, CloseLane{result.key.job, result.key.iterator}});
    }
    return;
  }
  if (!is_well_formed(delivery)) {
    const LinkDown loss{worker.link, "it described a batch that lies outside its bytes", true};
    out.emplace_back(Close{loss.link, loss.reason});
    return workers_.lose(loss, out);
  }
  refuse_second_executor(found->second, result.key.number, delivery, out);
  std::uint64_t& batch_bytes = jobs_.at(result.key.job).batch_bytes;
  batch_bytes = std::max(batch_bytes, delivery.outcome.bytes);
  trials_.settle(result.key);
  found->second.tasks.accept(result.key.number, std::move(delivery));
  broker_.send(Settle{{result.key}}, out);
  refill(result.key.iterator, out);
}

// A stale copy of a lane's first task may start a second executor, which then takes the next task
// for its own. Its stream need not be the one that the trainer has begun.
void ClientCore::refuse_second_executor(Iterator& lane, std::uint64_t number, Delivery& delivery,
                                        Effects& out) {
  const std::pair opener(lane.home, delivery.outcome.lane_opener);
  if (number == 0) lane.opener = opener;
  if (opener.second == kNoLink || opener == lane.opener) return;
  release(delivery.loan, true, out);
  delivery = {};
  delivery.outcome.error = Failure{std::nullopt, "the lane has lost its executor"};
}

void ClientCore::keep(Output output) {
  if (!jobs_.contains(output.job)) return;
  JobOutput& kept = output_[output.job];
  if (kept.bytes > JobOutput::kMaxBytes) {
    ++kept.dropped;
  } else {
    kept.bytes += sizeof(std::string) + output.record.size();
    kept.records.push_back(std::move(output.record));
  }
}

// Every worker that is busy with the job answers, and the one that has the task knows best.
void ClientCore::keep(const WorkerLinks::Worker& worker, const Activity& seen) {
  if (!is_running(seen.key.iterator)) return;
  std::optional<StallReport>& kept = iterators_.at(seen.key.iterator).stall_report;
  if (!kept || kept->seen.doing != Activity::Doing::kThisTask) {
    kept = {seen, is_shared_ ? worker.title() : ""};
  }
}

void ClientCore::send_part(LinkId link, const Want& want, Effects& out) const {
  const auto job = jobs_.find(want.job);
  if (job == jobs_.end() || want.number >= job->second.open.parts.size()) return;
  const OpenJob& open = job->second.open;
  out.emplace_back(Send{link, Part{want.job, want.number, open.parts[want.number].bytes,
                                   open.attachments.at(want.number)}});
}

Task* ClientCore::awaited(const TaskKey& key) {
  const auto found = iterators_.find(key.iterator);
  if (found == iterators_.end() || found->second.job != key.job ||
      !found->second.tasks.awaits(key.number)) {
    return nullptr;
  }
  return &found->second.tasks.task(key.number);
}

Input ClientCore::input_of(const TaskKey& key) {
  const Task* const task = awaited(key);
  return task != nullptr ? Input{key, task->input_bytes, task->input} : Input{key};
}

// The task stays a suspect under the next broker.
void ClientCore::want_trial(LinkId link, const TaskKey& key, Effects& out) {
  if (Task* const task = awaited(key)) {
    task->lost_workers = std::max(task->lost_workers, kLossesBeforeTrial);
    trials_.request(link, *task, out);
  } else if (is_loading(key) && jobs_.contains(key.job) && !trials_.error_of(key.job)) {
    trials_.request(link, {.key = key, .indices = {}}, out);
  }
}

void ClientCore::judge(Effects& out) {
  for (const Trials::Verdict& verdict : trials_.tick(workers_, broker_.is_up(), out)) {
    broker_.send(GaveUp{}, out);
    if (is_loading(verdict.key)) {
      workers_.send_to_all(CloseJob{verdict.key.job}, out);
    } else if (verdict.error) {
      fail(verdict.key, *verdict.error, out);
    } else {
      recall_fatal(verdict.key.job, out);
    }
  }
  for (const auto& [id, job] : jobs_) {
    if (const std::optional<std::string>& error = trials_.error_of(id)) {
      for (const TaskKey& key : outstanding(id)) fail(key, *error, out);
    }
  }
}

// Tasks of later epochs may have the sample that has just been found fatal.
void ClientCore::recall_fatal(JobId job, Effects& out) {
  for (const TaskKey& key : outstanding(job)) {
    Task& task = *awaited(key);
    if (task.lost_workers >= kLossesBeforeTrial || !trials_.has_fatal_index(task)) continue;
    task.lost_workers = kLossesBeforeTrial;
    broker_.send(Settle{{key}}, out);
    submit({task}, out);
  }
}

void ClientCore::fail(const TaskKey& key, const std::string& error, Effects& out) {
  if (awaited(key) == nullptr) return;
  Delivery delivery;
  delivery.outcome.error = Failure{std::nullopt, error};
  iterators_.at(key.iterator).tasks.accept(key.number, std::move(delivery));
  broker_.send(Settle{{key}}, out);
}

std::vector<TaskKey> ClientCore::outstanding(JobId job) const {
  std::vector<TaskKey> keys;
  for (const auto& [id, iterator] : iterators_) {
    if (iterator.job != job) continue;
    for (const TaskQueue::Entry& entry : iterator.tasks.entries()) {
      if (!entry.delivery) keys.push_back(entry.task.key);
    }
  }
  return keys;
}

// A broker that has gone with a worker, as in one container, could not count the loss against that
// worker's tasks, and which they were is not known here.
void ClientCore::resubmit(Effects& out) {
  const bool counts_loss =
      trials_.has_just_lost_a_worker() && !std::exchange(has_counted_loss_, true);
  std::vector<Task> tasks;
  for (const auto& [id, job] : jobs_) {
    for (const TaskKey& key : outstanding(id)) {
      Task& task = *awaited(key);
      if (counts_loss && !task.in_lane) ++task.lost_workers;
      tasks.push_back(task);
    }
  }
  submit(std::move(tasks), out);
}

OpenJob ClientCore::opening(const JobRequest& job) const {
  OpenJob open = job.open;
  if (is_shared_) {
    open.attachments.clear();
    open.lost_workers = trials_.lost_workers(open.job);
  }
  return open;
}

// The client chooses a lane's worker, since a broker would forget it in a restart. A lane that is
// moved gets a new executor, which says that the lane was lost.
void ClientCore::place_lane(IteratorId id, Effects& out) {
  Iterator& lane = iterators_.at(id);
  if (lane.lanes == 0 || workers_.is_usable(lane.home)) return;
  std::map<Incarnation, std::uint64_t> homes;
  for (const auto& [other_id, other] : iterators_) ++homes[other.home];
  const Incarnation home = workers_.least_loaded(homes);
  if (home == kAnyWorker) return;
  const bool has_moved = std::exchange(lane.home, home) != kAnyWorker;
  if (Task* const task = lane.tasks.lane_task()) {
    broker_.send(Settle{{task->key}}, out);
    task->worker = home;
    if (has_moved) ++task->lost_workers;
    submit({*task}, out);
  }
}

void ClientCore::tick(Effects& out) {
  workers_.tick(broker_.is_up());
  if (broker_.tick(last_link_, out)) {
    workers_.unlist_all();
    trials_.lose_broker();
    resubmit(out);
  }
  if (broker_.is_up()) has_counted_loss_ = false;
  judge(out);
  const auto is_lane = [](const auto& entry) { return entry.second.lanes > 0; };
  if (std::ranges::none_of(iterators_, is_lane)) workers_.close_worst_link(out);
  dial_workers(out);
  broker_.send(AskMetrics{}, out);
  if (!is_shared_) workers_.send_to_all(AskMetrics{}, out);
}

void ClientCore::dial_workers(Effects& out) {
  for (const LinkId link : workers_.dial(last_link_, out)) {
    for (const auto& [id, job] : jobs_) {
      if (!trials_.error_of(id)) out.emplace_back(Send{link, opening(job)});
    }
    if (!is_shared_) out.emplace_back(Send{link, AskMetrics{}});
  }
  for (const auto& [id, iterator] : iterators_) refill(id, out);
}

void ClientCore::refill(IteratorId id, Effects& out) {
  place_lane(id, out);
  Iterator& iterator = iterators_.at(id);
  const JobRequest& job = jobs_.at(iterator.job);
  const Budget budget{
      executors(job.open.executors), job.prefetch_bytes / std::max(iterator.lanes, 1U),
      job.batch_bytes > 0 ? job.batch_bytes : job.assumed_bytes, iterator.lanes > 0};
  std::vector<Task> tasks;
  while ((iterator.order || !iterator.supplied.empty()) && iterator.tasks.make_room(budget)) {
    Task task;
    if (iterator.order) {
      task = iterator.order->task_at(iterator.next);
      iterator.next = iterator.order->after(iterator.next);
    } else {
      task = std::move(iterator.supplied.front());
      iterator.supplied.pop_front();
    }
    task.key = {iterator.job, id};
    task.in_lane = iterator.lanes > 0;
    task.worker = iterator.home;
    Task& issued = iterator.tasks.issue(std::move(task));
    issued.lost_workers = trials_.lost_workers(issued);
    tasks.push_back(issued);
  }
  submit(std::move(tasks), out);
}

// As few messages as the size limit allows.
void ClientCore::submit(std::vector<Task> tasks, Effects& out) const {
  constexpr std::uint64_t kMostBytesPerNumber = 9;
  constexpr std::uint64_t kOtherNumbersPerTask = 15;
  constexpr std::uint64_t kFullBytes = 2U << 20U;  // Leaves room for the largest task.
  Submit message;
  std::uint64_t bytes = 0;
  for (Task& task : tasks) {
    if (task.in_lane && task.worker == kAnyWorker) task.worker = kNoWorker;
    bytes +=
        (task.indices.size() + kOtherNumbersPerTask) * kMostBytesPerNumber + task.payload.size();
    message.tasks.push_back(std::move(task));
    if (bytes >= kFullBytes) {
      broker_.send(std::exchange(message, {}), out);
      bytes = 0;
    }
  }
  if (bytes > 0) broker_.send(std::move(message), out);
}

}  // namespace feedline::client
