#include "trainer_client/loader/engine.hpp"

#include <utility>

#include "trainer_client/loader/host_feeds.hpp"
#include "trainer_client/loader/saved_state.hpp"

namespace feedline::client {

using namespace protocol;

Engine::Engine(Source source, const LoaderOptions& options, Hooks hooks)
    : source_(std::move(source)),
      settings_(options, source_.listing.size()),
      hooks_(std::move(hooks)),
      monitor_(std::make_shared<Monitor>(settings_)) {
  source_.job.on_error = options.on_error == OnError::kRaise  ? pipeline::OnError::kRaise
                         : options.on_error == OnError::kSkip ? pipeline::OnError::kSkip
                                                              : pipeline::OnError::kReplace;
  if (settings_.cuda_device) stage_on(*settings_.cuda_device, nullptr);
}

Engine::~Engine() { close(); }

void Engine::stage_on(int ordinal, std::shared_ptr<DeviceAllocator> allocator) {
  const std::shared_ptr<DeviceApi> api = open_cuda_device(ordinal);
  const std::scoped_lock lock(mutex_);
  require_open();
  source_.job.keep_uint8 = true;
  cuda_device_ = api->ordinal();
  staging_ = sys::make_process_local<Staging>(
      api, allocator ? std::move(allocator) : make_block_allocator(api),
      pipeline::PixelFormat{source_.job.layout, source_.values}, hooks_.warn, monitor_->staged);
}

// Choosing the epoch that a loaded state is in keeps its offset.
void Engine::set_epoch(std::uint64_t epoch) {
  const std::scoped_lock lock(mutex_);
  if (next_start_.epoch != epoch) next_start_ = {epoch, 0};
  reached_ = next_start_;
}

std::string Engine::state() const {
  const std::scoped_lock lock(mutex_);
  return write_state(settings_.order, reached_);
}

void Engine::load_state(const std::string& json) {
  const Position position = read_state(settings_.order, json);
  const std::scoped_lock lock(mutex_);
  reached_ = next_start_ = position;
}

std::string Engine::report() const {
  const Meters& meters = monitor_->meters;
  return meters.report(settings_, monitor_->executors(), meters.diagnose_decoding(settings_));
}

void Engine::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto job = std::exchange(job_, nullptr);
  const auto staging = std::exchange(staging_, nullptr);
  const auto leftover = std::exchange(leftover_, nullptr);
  const auto stagers = std::exchange(stagers_, {});

  lock.unlock();
  for (const auto& stager : stagers) {
    if (const auto unfinished = stager.lock()) unfinished->close();
  }
  if (job) job->close();
  monitor_->close();
}

Engine::Start Engine::start_pass() {
  std::unique_lock lock(mutex_);
  require_open();
  Start start{0, next_start_, std::exchange(leftover_, nullptr)};
  const bool continues = leftover_start_ == start.position && leftover_birthplace_.is_here();
  const std::shared_ptr<PoolJob> job = job_;
  lock.unlock();

  const bool has_batches = settings_.order.batches_from(start.position.offset) > 0;
  if (!continues) start.feed.reset();
  if (start.feed) {
    const QueueDepths depths = job ? job->depths() : QueueDepths{};
    const auto staged = static_cast<std::uint64_t>(*monitor_->staged);
    start.begun_early = depths.in_flight + depths.ready + staged + 1;  // One may await staging.
  }
  if (!start.feed && has_batches) start.feed = open_feed(start.position);

  lock.lock();
  start.pass = ++newest_pass_;
  next_start_ = {start.position.epoch + 1, 0};
  reached_ = has_batches ? start.position : next_start_;
  return start;
}

std::shared_ptr<Feed> Engine::open_feed(Position position) {
  std::shared_ptr<Feed> feed = settings_.executors == 0
                                   ? make_inline_feed({source_.job, source_.listing, source_.cache},
                                                      settings_.order, position)
                                   : open_job()->start(settings_.order, position);
  std::unique_lock lock(mutex_);
  require_open();
  const std::shared_ptr<Staging> staging = staging_;
  lock.unlock();
  if (!staging) return feed;

  const auto stager =
      std::make_shared<ClosableFeed>(sys::make_process_local<Stager>(staging, std::move(feed)));
  lock.lock();
  std::erase_if(stagers_, [](const auto& each) { return each.expired(); });
  stagers_.push_back(stager);
  lock.unlock();
  require_open();
  return stager;
}

// A forked child starts a pool of its own.
std::shared_ptr<PoolJob> Engine::open_job() {
  const std::scoped_lock lock(mutex_);
  require_open();
  if (!job_ || !job_->is_ours()) {
    const pipeline::NativeBatchMaker maker(source_.job, source_.listing, nullptr);
    JobRequest request;
    pipeline::NativeJob sent = source_.job;
    pipeline::PixelFormat on_arrival{sent.layout};
    if (settings_.pool) {
      if (!std::exchange(sent.keep_uint8, true)) on_arrival.values = source_.values;
      request.open.parts = {{source_.listing_digest(), source_.listing.bytes().size()}};
    }
    request.open.definition = sent.encode();
    request.open.attachments = {sys::Segment::sealed_copy(source_.listing.bytes())};
    request.batch_bytes =
        maker.batch_bytes(std::min(settings_.order.batch_size, settings_.order.size));
    job_ = std::make_shared<PoolJob>(std::move(request), settings_, monitor_, on_arrival);
  }
  return job_;
}

void Engine::advance(std::uint64_t pass, Position position, std::shared_ptr<Feed> leftover) {
  const std::scoped_lock lock(mutex_);
  if (pass != newest_pass_) return;
  reached_ = position;
  if (leftover && !closed_) {
    leftover_.swap(leftover);
    leftover_start_ = position;
    leftover_birthplace_ = {};
  }
}

void Engine::require_open() const {
  if (closed_) throw Error("the loader is closed");
}

}  // namespace feedline::client
