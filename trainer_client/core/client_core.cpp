#include "trainer_client/core/client_core.hpp"

#include <algorithm>
#include <utility>

#include "actors/protocol/overloaded.hpp"

namespace feedline::client {

using namespace protocol;

ClientCore::ClientCore(Incarnation incarnation, std::string broker_endpoint)
    : incarnation_(incarnation), broker_(std::move(broker_endpoint), Hello{incarnation}) {}

void ClientCore::handle(Event event, Effects& out) {
  std::visit(Overloaded{
                 [&](Received& received) {
                   if (broker_.is(received.link)) {
                     from_broker(received.message, out);
                   } else if (auto* const worker = workers_.find(received.link)) {
                     from_worker(*worker, received.message, out);
                   }
                 },
                 [&](const LinkDown& loss) {
                   if (broker_.is(loss.link)) broker_.lost();
                   workers_.lose(loss.link);
                 },
                 [&](Tick) { tick(out); },
             },
             event);
}

void ClientCore::open_job(JobRequest request, Effects& out) {
  workers_.send_to_all(request.open, out);
  const JobId id = request.open.job;
  jobs_.emplace(id, std::move(request));
}

void ClientCore::close_job(JobId id, Effects& out) {
  for (auto next = iterators_.begin(); next != iterators_.end();) {
    const auto& [iterator_id, iterator] = *next++;
    if (iterator.job == id) stop(iterator_id, out);
  }
  jobs_.erase(id);
  output_.erase(id);
  workers_.send_to_all(CloseJob{id}, out);
}

IteratorId ClientCore::start(JobId job, const Order& order, Position start, Effects& out) {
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
  Settle unwanted;
  for (const Window::Entry& entry : stopped.mapped().window.entries()) {
    if (entry.delivery) {
      release(entry.delivery->loan, true, out);
    } else {
      unwanted.keys.push_back(entry.task.key);
    }
  }
  broker_.send(std::move(unwanted), out);
  if (stopped.mapped().lanes > 0) workers_.send_to_all(CloseLane{stopped.mapped().job, id}, out);
}

std::optional<Delivery> ClientCore::take(IteratorId id, Effects& out) {
  std::optional<Delivery> delivery = iterators_.at(id).window.take();
  if (delivery) refill(id, out);
  return delivery;
}

void ClientCore::release(const Loan& loan, bool reusable, Effects& out) {
  if (loan.slot != kNoSlot && workers_.find(loan.link) != nullptr) {
    out.emplace_back(Send{loan.link, Release{loan.job, loan.slot, reusable}});
  }
}

void ClientCore::inspect(IteratorId id, Effects& out) {
  if (!is_running(id)) return;
  Iterator& iterator = iterators_.at(id);
  iterator.whereabouts.reset();
  if (const auto& entries = iterator.window.entries(); !entries.empty()) {
    workers_.send_to_all(Inspect{entries.front().task.key}, out);
  }
}

std::optional<Whereabouts> ClientCore::whereabouts(IteratorId id) const {
  return is_running(id) ? iterators_.at(id).whereabouts : std::nullopt;
}

JobOutput ClientCore::take_output(JobId job) {
  auto taken = output_.extract(job);
  return taken ? std::move(taken.mapped()) : JobOutput{};
}

QueueDepths ClientCore::depths(JobId job) const {
  QueueDepths depths;
  for (const auto& [id, iterator] : iterators_) {
    if (iterator.job != job) continue;
    for (const Window::Entry& entry : iterator.window.entries()) {
      (entry.delivery ? depths.ready : depths.in_flight) += entry.task.batches;
    }
  }
  return depths;
}

Readings ClientCore::pool_readings() const {
  Readings readings = broker_readings_;
  readings.insert(readings.end(), worker_readings_.begin(), worker_readings_.end());
  return readings;
}

void ClientCore::from_broker(Message& message, Effects& out) {
  broker_.heard();
  if (const auto* joined = std::get_if<WorkerJoined>(&message)) {
    workers_.list(*joined);
    dial_workers(out);
  } else if (const auto* left = std::get_if<WorkerLeft>(&message)) {
    workers_.unlist(left->worker);
  } else if (auto* const metrics = std::get_if<Metrics>(&message)) {
    broker_readings_ = std::move(metrics->readings);
  }
}

void ClientCore::from_worker(WorkerLinks::Worker& worker, Message& message, Effects& out) {
  if (auto* const result = std::get_if<Result>(&message)) {
    accept(worker, *result, out);
  } else if (const auto* retire = std::get_if<Retire>(&message)) {
    worker.slots.erase(retire->slot);
  } else if (auto* const output = std::get_if<Output>(&message)) {
    keep(std::move(*output));
  } else if (const auto* answer = std::get_if<Whereabouts>(&message)) {
    if (is_running(answer->key.iterator)) iterators_.at(answer->key.iterator).whereabouts = *answer;
  } else if (auto* const metrics = std::get_if<Metrics>(&message)) {
    worker_readings_ = std::move(metrics->readings);
  }
}

void ClientCore::accept(WorkerLinks::Worker& worker, Result& result, Effects& out) {
  Delivery delivery{std::move(result.outcome), nullptr, {worker.link, result.key.job, result.slot}};
  if (result.slot != kNoSlot) {
    Attachment& known = worker.slots[result.slot];
    if (result.attachment) known = std::move(result.attachment);
    delivery.memory = known;
  }

  const auto found = iterators_.find(result.key.iterator);
  if (found == iterators_.end() || found->second.job != result.key.job ||
      !found->second.window.awaits(result.key.number)) {
    release(delivery.loan, true, out);
    // A lane's last task may have reached the worker after the lane was closed.
    if (found == iterators_.end()) {
      out.emplace_back(Send{worker.link, CloseLane{result.key.job, result.key.iterator}});
    }
    return;
  }
  std::uint64_t& batch_bytes = jobs_.at(result.key.job).batch_bytes;
  batch_bytes = std::max(batch_bytes, delivery.outcome.bytes);
  found->second.window.accept(result.key.number, std::move(delivery));
  broker_.send(Settle{{result.key}}, out);
  refill(result.key.iterator, out);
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

void ClientCore::tick(Effects& out) {
  if (broker_.tick(last_link_, out)) {
    workers_.unlist_all();
    std::vector<Task> outstanding;
    for (const auto& [id, iterator] : iterators_) {
      for (const Window::Entry& entry : iterator.window.entries()) {
        if (!entry.delivery) outstanding.push_back(entry.task);
      }
    }
    submit(std::move(outstanding), out);
  }
  dial_workers(out);
  broker_.send(AskMetrics{}, out);
  workers_.send_to_all(AskMetrics{}, out);
}

void ClientCore::dial_workers(Effects& out) {
  for (const LinkId link : workers_.dial(incarnation_, last_link_, out)) {
    for (const auto& [id, job] : jobs_) out.emplace_back(Send{link, job.open});
    out.emplace_back(Send{link, AskMetrics{}});
  }
  for (const auto& [id, iterator] : iterators_) refill(id, out);
}

void ClientCore::refill(IteratorId id, Effects& out) {
  Iterator& iterator = iterators_.at(id);
  const JobRequest& job = jobs_.at(iterator.job);
  const Budget budget{
      workers_.executors(job.open.executors), job.prefetch_bytes / std::max(iterator.lanes, 1U),
      job.batch_bytes > 0 ? job.batch_bytes : job.assumed_bytes, iterator.lanes > 0};
  std::vector<Task> tasks;
  while ((iterator.order || !iterator.supplied.empty()) && iterator.window.make_room(budget)) {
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
    tasks.push_back(iterator.window.issue(std::move(task)));
  }
  submit(std::move(tasks), out);
}

// As few messages as the size limit allows.
void ClientCore::submit(std::vector<Task> tasks, Effects& out) const {
  constexpr std::uint64_t kMostBytesPerNumber = 9;
  constexpr std::uint64_t kOtherNumbersPerTask = 12;
  constexpr std::uint64_t kFullBytes = 2U << 20U;  // Leaves room for the largest task.
  Submit message;
  std::uint64_t bytes = 0;
  for (Task& task : tasks) {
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
