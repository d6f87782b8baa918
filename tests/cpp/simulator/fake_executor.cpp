#include "tests/cpp/simulator/fake_executor.hpp"

#include <algorithm>

#include "actors/protocol/overloaded.hpp"

namespace feedline::simulator {

using namespace protocol;

namespace {

constexpr std::uint64_t kTasksUntilSpent = 20;

}  // namespace

std::uint64_t content_of(const Task& task, std::optional<std::uint64_t> skipped) {
  std::uint64_t content = 0;
  for (std::size_t n = 0; n < task.indices.size(); ++n) {
    if (task.indices[n] == skipped) continue;
    content = derive_seed(content, task.indices[n] ^ task.sample_seed(n));
  }
  return content;
}

FakeExecutor::FakeExecutor(Node& worker, std::shared_ptr<int> census, const FakeExecutor* origin,
                           std::uint64_t number)
    : Node(worker.name + "'s executor"), census_(std::move(census)), number_(number) {
  parent = &worker;
  if (origin == nullptr) return;
  require(origin->image_.threads == 1 && !origin->first_task_,
          "only a process with one thread, which has run no task, is forked");
  image_ = origin->image_;
}

Effects FakeExecutor::handle(Event event, Time /*now*/) {
  auto* const received = std::get_if<Received>(&event);
  if (received == nullptr || has_doomed_worker_) return {};
  require(!is_dismissed_, "a dismissed executor is sent nothing more");
  link_ = received->link;
  Effects out;
  std::visit(
      Overloaded{
          [&](Prepare& prepare) {
            require(!image_.job, "libraries are loaded before a job");
            image_.preambles.insert(prepare.preamble);
            if (prepare.preamble == kStartsAThread) ++image_.threads;
          },
          [&](OpenJob& job) { load(job); },
          [&](Proceed&) {
            require(std::exchange(awaits_leave_, false),
                    "leave is given only for an announced step");
          },
          [&](AskThreads&) {
            out.emplace_back(Send{link_, Threads{image_.threads}});
          },
          [&](Dismiss&) { is_dismissed_ = true; },
          [&](Retire& retire) { slots_.erase(retire.slot); },
          [&](Input& input) { input_ = std::static_pointer_cast<FakeMemory>(input.attachment); },
          [&](Run& run) { begin(std::move(run)); },
          [](auto&) { require(false, "an executor is sent only what it understands"); },
      },
      received->message);
  return out;
}

std::optional<std::uint64_t> FakeExecutor::progress() const {
  return run_ ? std::optional(run_->task.indices.at(place_)) : std::nullopt;
}

void FakeExecutor::load(const OpenJob& job) {
  require(!std::exchange(image_.job, job.job), "a process loads one job");
  require(image_.preambles.contains(job.interpreter.preamble) != job.interpreter.command.empty(),
          "a Python job, and no other, is loaded after its libraries");
  for (std::size_t part = 0; part < job.parts.size(); ++part) {
    const auto memory = std::static_pointer_cast<FakeMemory>(job.attachments.at(part));
    require(memory && std::to_string(memory->content) == job.parts[part].digest,
            "a job is loaded with its own parts");
  }
  if (job.definition.starts_with(kStartsAThread)) ++image_.threads;
  has_doomed_worker_ = job.definition.ends_with(kFatalLoading);
  if (const auto at = job.definition.find(kFatalSample); at != std::string::npos) {
    image_.fatal_sample = std::stoull(job.definition.substr(at + kFatalSample.size()));
  }
}

void FakeExecutor::begin(Run run) {
  require(!run_, "an executor is given one task at a time");
  require(image_.job == run.task.key.job, "an executor runs only the job that it has loaded");
  const auto input = std::exchange(input_, nullptr);
  require(run.task.input_bytes > 0 ? input && input->content == content_of(run.task) : !input,
          "a task comes with its own input");
  if (!first_task_) first_task_ = run.task;
  require(runs_a_lane() ? run.task.key.iterator == first_task_->key.iterator : !run.task.in_lane,
          "a lane has a new executor to itself");
  if (run.attachment) slots_[run.slot] = std::static_pointer_cast<FakeMemory>(run.attachment);
  require(run.slot == kNoSlot || slots_.contains(run.slot), "an executor has its slot's memory");
  if (run.slot != kNoSlot) slots_[run.slot]->content = 0;
  run_ = std::move(run);
  place_ = 0;
}

bool FakeExecutor::is_fatal_steps(std::uint64_t index) const {
  return std::ranges::count(run_->fatal_steps, index, &Failure::index) > 0;
}

Effects FakeExecutor::finish() {
  if (has_doomed_worker_ || (awaits_leave_ && !is_dismissed_)) return {};
  if (!run_) return is_dismissed_ ? Effects{Close{link_}} : Effects{};
  const Task& task = run_->task;
  const bool is_lost = runs_a_lane() && task.key.number != done_;
  for (; !is_lost && place_ < task.indices.size(); ++place_) {
    const std::uint64_t index = task.indices[place_];
    if (is_fatal_steps(index)) continue;
    if (run_->is_on_trial && !is_dismissed_ && !std::exchange(has_announced_, true)) {
      awaits_leave_ = true;
      return {Send{link_, Step{task.key, index}}};
    }
    has_announced_ = false;
    has_doomed_worker_ = index == image_.fatal_sample;
    if (has_doomed_worker_) return {};
  }
  return answer();
}

Effects FakeExecutor::answer() {
  const Run run = *std::exchange(run_, std::nullopt);
  Result result{run.task.key, {}};
  result.outcome.busy_seconds = static_cast<double>(number_);
  if (runs_a_lane() && run.task.key.number != done_) return {Send{link_, result}};
  ++done_;
  std::optional<std::uint64_t> skipped;
  for (const Failure& verdict : run.fatal_steps) {
    if (!verdict.message.starts_with("its whole worker")) {
      result.outcome.error = verdict;
      return {Send{link_, result}};
    }
    require(verdict.index == image_.fatal_sample,
            "only a fatal sample is blamed for ending workers");
    skipped = verdict.index;
    result.outcome.losses.count = 1;
  }
  result.outcome.bytes = kBytesPerSample * run.task.indices.size();
  result.outcome.samples = run.task.indices.size();
  result.outcome.executor_spent = !image_.preambles.empty() && done_ == kTasksUntilSpent;
  result.slot = run.slot;
  if (run.slot == kNoSlot || slots_.at(run.slot)->bytes < result.outcome.bytes) {
    result.slot = run.fresh_slot;
    result.attachment = slots_[result.slot] =
        std::make_shared<FakeMemory>(result.outcome.bytes, census_);
  }
  slots_.at(result.slot)->content = content_of(run.task, skipped);
  return {Send{link_, result}};
}

}  // namespace feedline::simulator
