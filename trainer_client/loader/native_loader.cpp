#include "trainer_client/loader/native_loader.hpp"

#include <fmt/format.h>

#include <cstring>

#include "feedline/error.hpp"
#include "trainer_client/loader/inline_feed.hpp"
#include "trainer_client/loader/saved_state.hpp"
#include "trainer_client/monitoring/explanations.hpp"

namespace feedline::client {
namespace {

using namespace protocol;

void copy_out_of_slot(TaskResult& result) {
  const std::uint64_t small_bytes = copy_out_limit(result);
  for (std::size_t i = 0; i < result.data.size(); ++i) {
    const std::uint64_t bytes = result.outcome.tensors[i].bytes();
    if (bytes > small_bytes) continue;
    const std::shared_ptr<void> copy = heap_memory(bytes);
    std::memcpy(copy.get(), result.data[i].get(), bytes);
    result.data[i] = copy;
  }
}

}  // namespace

NativeLoader::NativeLoader(pipeline::ImageSource source, const LoaderOptions& options, Warn warn,
                           Time stall_warning_period)
    : source_(std::move(source)),
      settings_(options, source_.table.size()),
      warn_(std::move(warn)),
      monitor_(std::make_shared<Monitor>(settings_)),
      stopwatch_(monitor_, stall_warning_period) {
  source_.job.on_error = settings_.on_error;
  if (!settings_.cuda_device) return;
  const std::shared_ptr<DeviceApi> api = open_cuda_device(*settings_.cuda_device);
  cuda_device_ = api->ordinal();
  stager_ = sys::make_process_local<Stager>(api);
  source_.job.keep_uint8 = true;
}

std::optional<TaskResult> NativeLoader::next(StreamHandle stream) {
  for (;;) {
    const std::scoped_lock lock(mutex_);
    if (!epoch_) begin_epoch();
    if (position_.epoch != epoch_) {
      epoch_.reset();
      return std::nullopt;
    }
    stopwatch_.start();
    for (const std::string& notice : monitor_->take_notices()) warn_(notice);
    std::optional<TaskResult> result = take(stream);
    if (!result) {
      if (stopwatch_.is_stalled()) warn_of_stall();
      continue;
    }
    stopwatch_.stop(result->outcome.samples, stager_ ? stager_->copier().take_wait() : Time());
    position_ = settings_.order.after(position_);
    account_for(*result);
    if (result->outcome.samples > 0) return result;
  }
}

// Choosing the epoch that a loaded state is in keeps its offset.
void NativeLoader::set_epoch(std::uint64_t epoch) {
  const std::scoped_lock lock(mutex_);
  move_to(!epoch_ && position_.epoch == epoch ? position_ : Position{epoch, 0});
}

std::string NativeLoader::state() const { return write_state(settings_.order, position_); }

void NativeLoader::load_state(const std::string& json) {
  const std::scoped_lock lock(mutex_);
  if (other_ && is_state_of_size(json, other_->table.size())) {
    drop_feed();
    job_.reset();
    other_->job.on_error = source_.job.on_error;
    other_->job.keep_uint8 = source_.job.keep_uint8;
    std::swap(source_, *other_);
    settings_.order.size = source_.table.size();
  }
  move_to(read_state(settings_.order, json));
}

void NativeLoader::close() {
  monitor_->is_closed = true;
  const std::scoped_lock lock(mutex_);
  stager_.reset();
  drop_feed();
  job_.reset();
  monitor_->unregister();
}

void NativeLoader::move_to(Position position) {
  if (std::exchange(position_, position) != position) drop_feed();
  epoch_.reset();
}

void NativeLoader::drop_feed() {
  if (stager_ && (!job_ || job_->is_ours())) stager_->clear();
  feed_.reset();
  made_early_ = 0;
  monitor_->meters.staged = 0;
}

// The user may have mended a file since a failure, and a forked child needs a pool of its own.
void NativeLoader::begin_epoch() {
  if (monitor_->is_closed) throw Error("the loader is closed");
  if (std::exchange(has_failed_, false) || !job_ || !job_->is_ours()) drop_feed();
  if (feed_) {
    const QueueDepths depths = job_->depths();
    made_early_ = depths.in_flight + depths.ready + (stager_ ? stager_->size() + 1 : 0);
    stamps_ = {};
  }
  epoch_ = position_.epoch;
  if (settings_.order.batches_from(position_.offset) == 0) position_ = {position_.epoch + 1, 0};
}

std::optional<TaskResult> NativeLoader::take(StreamHandle stream) {
  if (!feed_) open_feed();
  if (settings_.executors == 0) feed_->supply(settings_.order.task_at(position_));
  std::optional<TaskResult> result;
  if (stager_) {
    const bool was_refused = stager_->copier().was_refused();
    result = stager_->take(*feed_, Stopwatch::kSlice, stream);
    monitor_->meters.staged = static_cast<std::int64_t>(stager_->size());
    if (stager_->copier().was_refused() != was_refused) warn_(kPinningRefused);
  } else if ((result = feed_->take(Stopwatch::kSlice))) {
    copy_out_of_slot(*result);
  }
  if (!result || made_early_ == 0) return result;
  --made_early_;
  const Outcome& outcome = result->outcome;
  if (stamps_.is_unchanged(source_, settings_.order.task_at(position_).indices,
                           outcome.files.stamps, outcome.busy_seconds,
                           settings_.pool.has_value())) {
    return result;
  }
  drop_feed();
  return std::nullopt;
}

void NativeLoader::open_feed() {
  if (settings_.executors == 0) {
    feed_ = std::make_shared<InlineFeed>(source_);
    return;
  }
  if (!job_ || !job_->is_ours()) {
    const bool is_for_device = stager_ != nullptr;
    job_ = std::make_unique<PoolJob>(native_request(source_, settings_, is_for_device), settings_,
                                     monitor_, is_for_device);
  }
  feed_ = job_->start(settings_.order, position_);
}

void NativeLoader::warn_of_stall() {
  const std::optional<StallReport> report = feed_ ? feed_->inspect() : std::nullopt;
  const std::optional<std::uint64_t> sample = report ? report->seen.sample : std::nullopt;
  const std::uint64_t first = settings_.order.task_at(position_).indices.front();
  warn_(fmt::format("still waiting after {:.0f} s{}", stopwatch_.stalled().count(),
                    explain_stall(report, source_.describe_step(sample, first))));
}

void NativeLoader::account_for(const TaskResult& result) {
  const Outcome& outcome = result.outcome;
  has_failed_ = has_failed_ || outcome.error;
  monitor_->count(TaskCost::of(outcome));
  auto error = monitor_->account(outcome.losses, outcome.samples, outcome.error.has_value(),
                                 result.worker, warn_);
  if (!error && outcome.error) error = attribute(*outcome.error, result.worker);
  if (error && error->index) throw SampleError(error->message, *error->index);
  if (error) throw Error(error->message);
}

}  // namespace feedline::client
