#include "trainer_client/loader/host_feeds.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "actors/system/host.hpp"
#include "feedline/error.hpp"

namespace feedline::client {
namespace {

using namespace protocol;

std::shared_ptr<std::byte> heap_memory(std::uint64_t bytes) {
  auto* const memory =
      static_cast<std::byte*>(std::aligned_alloc(kTensorAlignment, aligned(bytes)));
  if (memory == nullptr) throw Error("out of memory for " + std::to_string(bytes) + " bytes");
  return {memory, [](std::byte* block) { std::free(block); }};
}

Parcel wrap(Outcome outcome, const std::shared_ptr<void>& owner, std::span<std::byte> memory) {
  Parcel parcel{std::move(outcome)};
  for (const TensorInfo& tensor : parcel.outcome.tensors) {
    if (parcel.outcome.bytes > memory.size() || !tensor.fits_in(parcel.outcome.bytes)) {
      throw Error("a worker described a tensor that lies outside its batch");
    }
    parcel.data.emplace_back(owner, memory.data() + tensor.offset);
  }
  return parcel;
}

// Keeps a slot mapped and on loan. It is destroyed with the last view, on any thread.
class SlotHold {
 public:
  SlotHold(std::weak_ptr<Client> client, Loan loan, Attachment memory)
      : client_(std::move(client)), loan_(loan), memory_(std::move(memory)) {
    ++alive;
  }
  SlotHold(const SlotHold&) = delete;
  SlotHold& operator=(const SlotHold&) = delete;

  ~SlotHold() {
    --alive;
    if (const auto client = client_.lock())
      client->release(loan_, sys::fork_count() == forks_before_);
  }

  static inline std::atomic<std::size_t> alive = 0;

 private:
  std::weak_ptr<Client> client_;
  Loan loan_;
  Attachment memory_;
  std::uint64_t forks_before_ = sys::fork_count();
};

class PoolFeed : public Feed {
 public:
  PoolFeed(const std::shared_ptr<Client>& client, JobId job, const Order& order, Position start)
      : client_(client), iterator_(client->start(job, order, start)) {}
  PoolFeed(const PoolFeed&) = delete;
  PoolFeed& operator=(const PoolFeed&) = delete;

  ~PoolFeed() override {
    if (const auto client = client_.lock()) client->stop(iterator_);
  }

  std::optional<Parcel> take(std::chrono::milliseconds timeout, StreamHandle /*stream*/) override {
    const auto client = client_.lock();
    if (!client) throw Error("the loader is closed");
    std::optional<Delivery> delivery = client->take(iterator_, timeout);
    if (!delivery) return std::nullopt;
    const auto slot = sys::as_segment(delivery->memory);
    Parcel parcel = wrap(std::move(delivery->outcome),
                         std::make_shared<SlotHold>(client_, delivery->loan, slot),
                         slot ? slot->bytes() : std::span<std::byte>());
    parcel.slot = slot;
    return parcel;
  }

 private:
  std::weak_ptr<Client> client_;  // A forgotten iterator must not keep the pool running.
  IteratorId iterator_;
};

class InlineFeed : public Feed {
 public:
  InlineFeed(pipeline::NativeBatchMaker maker, const Order& order, Position start)
      : maker_(std::move(maker)), order_(order), next_(start) {}

  std::optional<Parcel> take(std::chrono::milliseconds timeout, StreamHandle /*stream*/) override {
    if (timeout.count() == 0) return std::nullopt;
    Parcel parcel = make_here(maker_, order_.task_at(next_));
    next_ = order_.after(next_);
    return parcel;
  }

 private:
  pipeline::NativeBatchMaker maker_;
  Order order_;
  Position next_;
};

struct HeapBench : Workbench {
  std::span<std::byte> reserve(std::uint64_t bytes) override {
    owner = heap_memory(bytes);
    return memory = {owner.get(), bytes};
  }
  void working_on(std::optional<std::uint64_t> /*index*/) override {}

  std::shared_ptr<std::byte> owner;
  std::span<std::byte> memory;
};

}  // namespace

std::shared_ptr<Feed> make_pool_feed(const std::shared_ptr<Client>& client, JobId job,
                                     const Order& order, Position start) {
  return std::make_shared<PoolFeed>(client, job, order, start);
}

std::shared_ptr<Feed> make_inline_feed(pipeline::NativeBatchMaker maker, const Order& order,
                                       Position start) {
  return std::make_shared<InlineFeed>(std::move(maker), order, start);
}

Parcel make_here(BatchMaker& maker, const Task& task) {
  HeapBench bench;
  Outcome outcome = maker.make(task, {}, bench);
  return wrap(std::move(outcome), bench.owner, bench.memory);
}

void copy_out_small_tensors(Parcel& parcel) {
  const std::uint64_t small_bytes = std::max<std::uint64_t>(64U << 10U, parcel.outcome.bytes / 64);
  // Each held slot is a mapping, and Linux allows a process 65,530 in all.
  constexpr std::size_t kMaxHeldSlots = 8192;
  const bool too_many_kept = SlotHold::alive > kMaxHeldSlots;
  for (std::size_t i = 0; i < parcel.data.size(); ++i) {
    const std::uint64_t bytes = parcel.outcome.tensors[i].bytes();
    if (bytes > small_bytes && !too_many_kept) continue;
    const std::shared_ptr<void> copy = heap_memory(bytes);
    std::memcpy(copy.get(), parcel.data[i].get(), bytes);
    parcel.data[i] = copy;
  }
  parcel.slot.reset();
}

void throw_failure(const Failure& failure) {
  if (failure.index) throw SampleError(failure.message, *failure.index);
  throw Error(failure.message);
}

}  // namespace feedline::client
