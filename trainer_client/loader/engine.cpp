#include "trainer_client/loader/engine.hpp"

#include <fmt/core.h>

#include <utility>

#include "actors/system/host.hpp"
#include "trainer_client/loader/host_feeds.hpp"
#include "trainer_client/loader/saved_state.hpp"

namespace feedline::client {

using namespace protocol;

Engine::Engine(Source source, const LoaderOptions& options, Hooks hooks)
    : source_(std::move(source)),
      settings_(options, source_.listing.size()),
      hooks_(std::move(hooks)),
      job_(sys::random_id()) {
  source_.job.on_error = options.on_error == OnError::kRaise  ? pipeline::OnError::kRaise
                         : options.on_error == OnError::kSkip ? pipeline::OnError::kSkip
                                                              : pipeline::OnError::kReplace;
  if (settings_.cuda_device) {
    source_.job.keep_uint8 = true;
    const std::shared_ptr<DeviceApi> api = open_cuda_device(*settings_.cuda_device);
    cuda_device_ = api->ordinal();
    staging_ = sys::make_process_local<Staging>(
        api, hooks_.allocator ? hooks_.allocator : make_block_allocator(api),
        pipeline::PixelFormat{source_.job.layout, source_.values}, hooks_.warn, staged_);
  }
  registration_ = sys::make_process_local<MetricsRegistration>([this] { return readings(); },
                                                               settings_.metrics);
}

Engine::~Engine() { close(); }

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

std::map<std::string, double> Engine::stats() const {
  Readings all = readings();
  if (const auto client = Client::if_running()) {
    std::ranges::move(client->pool_readings(), std::back_inserter(all));
  }
  std::map<std::string, double> stats;
  for (const Reading& reading : all) {
    std::string labels;
    for (const auto& [name, value] : reading.labels) {
      labels += fmt::format("{}{}=\"{}\"", labels.empty() ? "{" : ",", name, value);
    }
    stats[reading.name + labels + (labels.empty() ? "" : "}")] = reading.value;
  }
  return stats;
}

void Engine::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto client = std::exchange(client_, nullptr);
  const auto staging = std::exchange(staging_, nullptr);
  const auto leftover = std::exchange(leftover_, nullptr);
  const auto registration = std::exchange(registration_, nullptr);
  lock.unlock();
  if (client) client->close_job(job_);
}

Engine::Start Engine::start_pass() {
  std::unique_lock lock(mutex_);
  require_open();
  Start start{0, next_start_, std::exchange(leftover_, nullptr)};
  const bool continues = leftover_start_ == start.position && leftover_birthplace_.is_here();
  lock.unlock();

  const bool has_batches = settings_.order.batches_from(start.position.offset) > 0;
  if (!continues) start.feed.reset();
  if (!start.feed && has_batches) start.feed = open_feed(start.position);

  lock.lock();
  start.pass = ++newest_pass_;
  next_start_ = {start.position.epoch + 1, 0};
  reached_ = has_batches ? start.position : next_start_;
  return start;
}

std::shared_ptr<Feed> Engine::open_feed(Position position) {
  std::shared_ptr<Feed> feed =
      settings_.executors == 0
          ? make_inline_feed({source_.job, source_.listing}, settings_.order, position)
          : make_pool_feed(open_job(), job_, settings_.order, position);
  std::unique_lock lock(mutex_);
  require_open();
  const std::shared_ptr<Staging> staging = staging_;
  lock.unlock();
  return staging ? sys::make_process_local<Stager>(staging, std::move(feed)) : feed;
}

// A forked child starts a pool of its own.
std::shared_ptr<Client> Engine::open_job() {
  const std::scoped_lock lock(mutex_);
  require_open();
  if (!client_ || !client_->is_ours()) {
    const std::shared_ptr<Client> client = Client::shared();
    const pipeline::NativeBatchMaker maker(source_.job, source_.listing);
    client->open_job(
        {{job_, settings_.executors, source_.job.encode(),
          sys::Segment::sealed_copy(source_.listing.bytes())},
         settings_.prefetch_bytes,
         maker.batch_bytes(std::min(settings_.order.batch_size, settings_.order.size))});
    client_ = client;
  }
  return client_;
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

void Engine::relay_notices() {
  if (const auto client = Client::if_running()) {
    for (const std::string& notice : client->take_notices()) hooks_.warn(notice);
  }
}

Readings Engine::readings() const {
  const auto client = Client::if_running();
  return meters_.readings(client ? client->depths(job_) : QueueDepths{}, *staged_);
}

}  // namespace feedline::client
