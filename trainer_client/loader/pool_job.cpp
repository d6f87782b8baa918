#include "trainer_client/loader/pool_job.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "actors/system/fork_copy.hpp"
#include "actors/system/host.hpp"
#include "feedline/error.hpp"
#include "pipeline/batch/native_batch_maker.hpp"
#include "trainer_client/pool/batch_receiver.hpp"

namespace feedline::client {
namespace {

using namespace protocol;

// Keeps a slot mapped and on loan. It is destroyed with the last view, on any thread.
class SlotHold {
 public:
  // `used` is the part of a private pool's slot that the batch takes.
  SlotHold(std::weak_ptr<Client> client, Loan loan, Attachment memory, std::span<std::byte> used)
      : client_(std::move(client)), loan_(loan), memory_(std::move(memory)), fork_copy_(used) {
    ++alive;
  }

  ~SlotHold() {
    --alive;
    const bool has_forked = fork_copy_.end();
    if (const auto client = client_.lock()) client->tell(&ClientCore::release, loan_, !has_forked);
  }

  static inline std::atomic<std::size_t> alive = 0;

 private:
  std::weak_ptr<Client> client_;
  Loan loan_;
  Attachment memory_;
  sys::ForkCopy fork_copy_;
};

std::shared_ptr<Client> require_open(std::shared_ptr<Client> client) {
  if (!client) throw Error("the loader is closed");
  return client;
}

}  // namespace

PoolFeed::~PoolFeed() {
  if (const auto client = client_.lock()) client->tell(&ClientCore::stop, iterator_);
}

void PoolFeed::supply(Task task) {
  require_open(client_.lock())->tell(&ClientCore::supply, iterator_, std::move(task));
}

std::optional<TaskResult> PoolFeed::take(std::chrono::milliseconds timeout) {
  std::optional<Delivery> delivery = require_open(client_.lock())->take(iterator_, timeout);
  if (!delivery) return std::nullopt;
  const auto slot = sys::as_segment(delivery->memory);
  const std::span<std::byte> memory = slot ? slot->bytes() : std::span<std::byte>();
  const std::uint64_t shared_bytes = delivery->loan.slot != kNoSlot ? delivery->outcome.bytes : 0;
  const auto hold = std::make_shared<SlotHold>(client_, delivery->loan, slot,
                                               memory.first(std::min(shared_bytes, memory.size())));
  if (delivery->outcome.bytes > memory.size())
    throw Error("a worker described a batch that lies outside its slot");
  TaskResult result{std::move(delivery->outcome), {}, nullptr, std::move(delivery->worker)};
  result.find_tensors(hold, memory.data());
  if (slot) result.slot = slot->shared_from_this();  // Which does not prolong a buffer's loan.
  return result;
}

std::optional<StallReport> PoolFeed::inspect() {
  return require_open(client_.lock())->inspect(iterator_);
}

PoolJob::PoolJob(JobRequest request, const Settings& settings, std::shared_ptr<Monitor> monitor,
                 bool is_for_device)
    : id_(sys::random_id()), monitor_(std::move(monitor)), client_(Client::shared(settings.pool)) {
  request.open.job = id_;
  request.open.executors = settings.executors_per_worker();
  request.open.sample_timeout_seconds = settings.sample_timeout_seconds;
  request.prefetch_bytes = settings.prefetch_bytes;
  client_->open_job(std::move(request), settings.pool ? batch_receivers(!is_for_device) : nullptr);
  monitor_->watch(id_);
}

std::shared_ptr<PoolFeed> PoolJob::start(const IndexSequence& order, Position position) const {
  const auto open = client();
  return std::make_shared<PoolFeed>(open, open->start(id_, order, position));
}

std::shared_ptr<PoolFeed> PoolJob::start_supplied(std::uint32_t lanes) const {
  const auto open = client();
  return std::make_shared<PoolFeed>(open, open->ask(&ClientCore::start_supplied, id_, lanes));
}

JobOutput PoolJob::take_output() const { return client()->ask(&ClientCore::take_output, id_); }

QueueDepths PoolJob::depths() const { return client()->ask(&ClientCore::depths, id_); }

void PoolJob::watch_exits(bool dismisses_all) const {
  if (const auto open = client_if_open()) open->watch_exits(id_, dismisses_all);
}

bool PoolJob::exit_within(std::chrono::milliseconds timeout) const {
  const auto open = client_if_open();
  return !open || open->exit_within(id_, timeout);
}

std::map<std::uint64_t, IteratorId> PoolJob::processes() const {
  const auto open = client_if_open();
  return open ? open->ask(&ClientCore::processes, id_) : std::map<std::uint64_t, IteratorId>();
}

void PoolJob::close() {
  std::unique_lock lock(mutex_);
  const auto closing = std::exchange(client_, nullptr);
  lock.unlock();
  if (closing) closing->close_job(id_);
  monitor_->forget(id_);
}

std::shared_ptr<Client> PoolJob::client() const { return require_open(client_if_open()); }

std::shared_ptr<Client> PoolJob::client_if_open() const {
  const std::scoped_lock lock(mutex_);
  return client_;
}

JobRequest native_request(pipeline::ImageSource source, const Settings& settings,
                          bool is_for_device) {
  source.job.on_error = settings.on_error;
  source.job.keep_uint8 = is_for_device || settings.pool;
  if (settings.pool) source.job.pillow.python.clear();
  JobRequest request;
  request.open.definition = source.job.encode();
  request.open.attachments = {sys::Segment::sealed_copy(source.table.bytes())};
  if (settings.pool) request.open.parts = {{source.table_digest(), source.table.bytes().size()}};
  source.job.keep_uint8 = is_for_device;
  const std::uint64_t samples = std::min(settings.order.batch_size, source.table.size());
  request.batch_bytes = pipeline::batch_bytes(source.job, samples);
  return request;
}

std::uint64_t copy_out_limit(const TaskResult& result) {
  // Each held slot is a mapping, and Linux allows a process 65,530 in all.
  constexpr std::size_t kMaxHeldSlots = 8192;
  const std::uint64_t bytes = result.outcome.bytes;
  const bool is_mostly_empty = result.slot && bytes < result.slot->bytes().size() / 8;
  if (is_mostly_empty || SlotHold::alive > kMaxHeldSlots) return bytes;
  return std::max<std::uint64_t>(64U << 10U, bytes / 64);
}

}  // namespace feedline::client
