#include "tests/cpp/simulator/trainer.hpp"

#include <algorithm>

#include "tests/cpp/simulator/fake_executor.hpp"

namespace feedline::simulator {

using namespace protocol;

namespace {

constexpr int kSuppliedAhead = 20;

std::uint64_t content(const client::Delivery& delivery) {
  require(delivery.memory != nullptr, "a batch comes with its memory");
  return std::static_pointer_cast<FakeMemory>(delivery.memory)->content;
}

}  // namespace

Trainer::Trainer(std::string name, Random& random, bool is_shared, double fatal_rate, Effects& out)
    : Node(std::move(name)),
      random_(random),
      is_shared_(is_shared),
      fatal_rate_(fatal_rate),
      core_({random.bits(), "broker", "", is_shared}),
      readers_(1 + random.below(2)) {
  for (Reader& reader : readers_) open(reader, draw_flaw(), out);
}

Effects Trainer::handle(Event event, Time /*now*/) {
  const auto* received = std::get_if<Received>(&event);
  const auto* result = received != nullptr ? std::get_if<Result>(&received->message) : nullptr;
  for (Reader& reader : readers_) {
    if (result == nullptr || result->key.iterator != reader.iterator) continue;
    // Once a second executor has opened a lane, the client may refuse a batch and free its bytes.
    if (result->outcome.lane_opener != 0) reader.openers.insert(result->outcome.busy_seconds);
    if (result->outcome.bytes == 0 || reader.openers.size() > 1) {
      reader.empty_results.insert(result->key.number);
    }
  }
  Effects out;
  core_.handle(std::move(event), out);
  check();
  return out;
}

Effects Trainer::act(bool restless) {
  Effects out;
  if (readers_.empty() || is_resting) return out;
  Reader& reader = readers_[random_.below(readers_.size())];
  if (restless && random_.chance(0.01)) {
    core_.close_job(reader.job, out);
    open(reader, draw_flaw(), out);
  } else if (restless && random_.chance(0.03)) {
    core_.stop(reader.iterator, out);
    if (random_.chance(0.5)) core_.watch_exits(reader.job, random_.chance(0.5), out);
    reader.next = {random_.below(100), 0};
    restart(reader, out);
  } else {
    take(reader, out);
  }
  while (kept_.size() > kMaxKeptBatches || (!kept_.empty() && random_.chance(0.3)))
    drop_oldest(out);
  check();
  return out;
}

Effects Trainer::close() {
  Effects out;
  for (const Reader& reader : std::exchange(readers_, {})) core_.close_job(reader.job, out);
  while (!kept_.empty()) drop_oldest(out);
  return out;
}

Effects Trainer::poison() {
  Effects out;
  if (std::ranges::count(readers_, Flaw::kFatalSample, &Reader::flaw) == 0) {
    core_.close_job(readers_.front().job, out);
    open(readers_.front(), Flaw::kFatalSample, out);
  }
  return out;
}

long Trainer::lanes() const { return std::ranges::count(readers_, Kind::kLane, &Reader::kind); }

bool Trainer::awaits_executors() const {
  return !std::ranges::all_of(readers_,
                              [&](const Reader& reader) { return core_.have_exited(reader.job); });
}

std::uint64_t Trainer::least_progress() const {
  return std::ranges::min(readers_, {}, &Reader::longest_run).longest_run;
}

void Trainer::reset_progress() {
  for (Reader& reader : readers_) {
    reader.run = reader.longest_run = 0;
    reader.has_met_flaw = false;
  }
}

Trainer::Flaw Trainer::draw_flaw() {
  if (!random_.chance(fatal_rate_)) return Flaw::kNone;
  return random_.chance(0.8) ? Flaw::kFatalSample : Flaw::kFatalLoading;
}

void Trainer::open(Reader& reader, Flaw flaw, Effects& out) {
  reader.job = random_.below(1'000'000'000);
  reader.order = {.size = 1 + random_.below(40),
                  .batch_size = 1 + random_.below(6),
                  .shuffle = true,
                  .seed = random_.bits()};
  const std::uint64_t batch_bytes =
      kBytesPerSample * std::min(reader.order.batch_size, reader.order.size);
  reader.prefetch_bytes = 1 + random_.below(12 * batch_bytes);  // Sometimes less than one batch.
  const auto executors = static_cast<std::uint32_t>(1 + random_.below(kMaxExecutors));
  const auto some_code = [&] {
    return random_.chance(0.2) ? std::string(kStartsAThread) : std::to_string(random_.below(3));
  };
  OpenJob job{reader.job, executors, some_code()};
  reader.kind = static_cast<Kind>(random_.below(3));
  reader.flaw = flaw;
  reader.fatal_sample.reset();
  if (flaw == Flaw::kFatalLoading) job.definition += kFatalLoading;
  if (flaw == Flaw::kFatalSample) {
    reader.fatal_sample = random_.below(reader.order.size);
    job.definition.append(kFatalSample).append(std::to_string(*reader.fatal_sample));
  }
  if (reader.kind != Kind::kNative) job.interpreter = {{"python"}, {}, some_code()};
  for (auto parts = random_.below(3); parts > 0; --parts) {
    const std::uint64_t content = random_.below(4);  // So few that jobs often share one.
    job.attachments.push_back(std::make_shared<FakeMemory>(1, nullptr, content));
    if (is_shared_) job.parts.push_back({std::to_string(content), 1});
  }
  core_.open_job({job, reader.prefetch_bytes, batch_bytes}, out);
  reader.next = {random_.below(100), 0};
  restart(reader, out);
}

void Trainer::restart(Reader& reader, Effects& out) {
  reader.empty_results.clear();
  reader.openers.clear();
  reader.taken = 0;
  if (reader.kind == Kind::kNative) {
    reader.iterator = core_.start(reader.job, reader.order, reader.next, out);
    return;
  }
  reader.iterator = core_.start_supplied(reader.job, reader.kind == Kind::kLane ? 1 : 0);
  reader.unsupplied = reader.next;
  reader.executor = 0;
  for (int task = 0; task < kSuppliedAhead; ++task) supply(reader, out);
}

void Trainer::supply(Reader& reader, Effects& out) {
  Task task = reader.order.task_at(reader.unsupplied);
  if (reader.kind != Kind::kLane && task.indices.front() % 2 == 0) {
    task.input_bytes = 1;
    task.input = std::make_shared<FakeMemory>(1, nullptr, content_of(task));
  }
  core_.supply(reader.iterator, std::move(task), out);
  reader.unsupplied = reader.order.after(reader.unsupplied);
}

void Trainer::take(Reader& reader, Effects& out) {
  std::optional<client::Delivery> delivery = core_.take(reader.iterator, out);
  if (!delivery) return;
  ++reader.taken;
  const std::optional<Failure>& error = delivery->outcome.error;
  const bool is_lost =
      error ? error->message.ends_with("lost its executor") : delivery->outcome.samples == 0;
  if (reader.kind == Kind::kLane && is_lost) {
    if (fatal_rate_ == 0) reader.run = 0;
    core_.stop(reader.iterator, out);
    return restart(reader, out);
  }
  if (error && error->message.find("memory limit") != std::string::npos) {
    require(reader.flaw == Flaw::kFatalLoading,
            "no batch fails for a worker's end that it did not cause");
    ++tally.fatal_loadings;
    core_.close_job(reader.job, out);
    return open(reader, Flaw::kNone, out);
  }
  if (reader.kind != Kind::kNative) supply(reader, out);
  const Task task = reader.order.task_at(reader.next);
  const std::uint64_t expected = content_of(task, reader.fatal_sample);
  reader.next = reader.order.after(reader.next);
  const std::uint64_t skipped = delivery->outcome.losses.count;
  reader.has_met_flaw |= skipped > 0;
  if (reader.flaw == Flaw::kNone || reader.has_met_flaw) {
    reader.longest_run = std::max(reader.longest_run, ++reader.run);
  }
  if (error) {
    require(error->message.find("input") == std::string::npos, "a wanted task gets its input");
    // A template that keeps dying fails every task that was waiting for it.
    if (error->message.find("loads the dataset") == std::string::npos) ++failed_batches;
    return;
  }
  const double executor = delivery->outcome.busy_seconds;
  const double earlier = std::exchange(reader.executor, executor);
  require(reader.kind != Kind::kLane || earlier == 0 || earlier == executor,
          "a lane's batches all come from one executor");
  require(content(*delivery) == expected, "each batch comes once, in order, and whole");
  tally.samples += task.indices.size() - skipped;
  tally.skipped += skipped;
  kept_.push_back({std::move(*delivery), expected});
}

void Trainer::drop_oldest(Effects& out) {
  core_.release(kept_.front().delivery.loan, !random_.chance(0.02), out);
  kept_.pop_front();
}

void Trainer::check() const {
  for (const Kept& kept : kept_)
    require(content(kept.delivery) == kept.content, "a kept batch stays intact");
  for (const Reader& reader : readers_) {
    const client::QueueDepths depths = core_.depths(reader.job);
    const std::uint64_t batches = depths.in_flight + depths.ready;
    require(batches >= 1, "the oldest task always runs");
    require(reader.kind != Kind::kLane || depths.in_flight <= 1, "a lane runs one task at a time");
    if (reader.flaw == Flaw::kFatalLoading) continue;  // Its errors have no bytes.
    client::IndexSequence order = reader.order;
    order.shuffle =
        false;  // Only sizes matter here, and shuffling would be most of the run's time.
    std::uint64_t bytes = 0;
    client::Position position = reader.next;
    for (std::uint64_t n = 0; n < batches; ++n, position = order.after(position)) {
      if (reader.empty_results.contains(reader.taken + n)) continue;
      bytes += kBytesPerSample * order.task_at(position).indices.size();
    }
    require(batches == 1 || bytes <= reader.prefetch_bytes,
            "the queue stays within prefetch_bytes");
  }
}

}  // namespace feedline::simulator
