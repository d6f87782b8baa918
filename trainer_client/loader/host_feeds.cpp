#include "trainer_client/loader/host_feeds.hpp"

#include <cstdlib>
#include <cstring>

#include "feedline/error.hpp"
#include "trainer_client/loader/pool_job.hpp"

namespace feedline::client {
namespace {

using namespace protocol;

std::shared_ptr<std::byte> heap_memory(std::uint64_t bytes) {
  auto* const memory =
      static_cast<std::byte*>(std::aligned_alloc(kTensorAlignment, aligned(bytes)));
  if (memory == nullptr) throw Error("out of memory for " + std::to_string(bytes) + " bytes");
  return {memory, [](std::byte* block) { std::free(block); }};
}

struct HeapBench : Workbench {
  std::span<std::byte> reserve(std::uint64_t bytes) override {
    owner = heap_memory(bytes);
    return memory = {owner.get(), bytes};
  }
  void working_on(std::optional<std::uint64_t> /*index*/) override {}

  std::shared_ptr<std::byte> owner;
  std::span<std::byte> memory;
};

class InlineFeed : public Feed {
 public:
  InlineFeed(pipeline::NativeBatchMaker maker, const Order& order, Position start)
      : maker_(std::move(maker)), order_(order), next_(start) {}

  std::optional<Parcel> take(std::chrono::milliseconds timeout, StreamHandle /*stream*/) override {
    if (timeout.count() == 0) return std::nullopt;
    HeapBench bench;
    Outcome outcome = maker_.make(order_.task_at(next_), {}, bench);
    next_ = order_.after(next_);
    return wrap(std::move(outcome), bench.owner, bench.memory);
  }

 private:
  pipeline::NativeBatchMaker maker_;
  Order order_;
  Position next_;
};

}  // namespace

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

std::shared_ptr<Feed> make_inline_feed(pipeline::NativeBatchMaker maker, const Order& order,
                                       Position start) {
  return std::make_shared<InlineFeed>(std::move(maker), order, start);
}

void copy_out_of_slot(Parcel& parcel) {
  const std::uint64_t small_bytes = copy_out_limit(parcel);
  for (std::size_t i = 0; i < parcel.data.size(); ++i) {
    const std::uint64_t bytes = parcel.outcome.tensors[i].bytes();
    if (bytes > small_bytes) continue;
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
