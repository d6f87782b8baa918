#include "tests/cpp/simulator/trainer.hpp"

#include <algorithm>

#include "tests/cpp/simulator/fake_executor.hpp"

namespace feedline::simulator {

using namespace protocol;

namespace {

std::uint64_t content(const client::Delivery& delivery) {
  require(delivery.memory != nullptr, "a batch comes with its memory");
  return std::static_pointer_cast<FakeMemory>(delivery.memory)->content;
}

}  // namespace

Trainer::Trainer(std::string name, Random& random, Effects& out)
    : Node(std::move(name)),
      random_(random),
      core_(random.bits(), "broker"),
      readers_(1 + random.below(2)) {
  for (Reader& reader : readers_) open(reader, out);
}

Effects Trainer::handle(Event event, Time /*now*/) {
  Effects out;
  core_.handle(std::move(event), out);
  check();
  return out;
}

Effects Trainer::act(bool restless) {
  Effects out;
  if (readers_.empty()) return out;
  Reader& reader = readers_[random_.below(readers_.size())];
  if (restless && random_.chance(0.01)) {
    core_.close_job(reader.job, out);
    open(reader, out);
  } else if (restless && random_.chance(0.03)) {
    core_.stop(reader.iterator, out);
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

std::uint64_t Trainer::least_progress() const {
  return std::ranges::min(readers_, {}, &Reader::taken).taken;
}

void Trainer::reset_progress() {
  for (Reader& reader : readers_) reader.taken = 0;
}

void Trainer::open(Reader& reader, Effects& out) {
  reader.job = random_.below(1'000'000'000);
  reader.order = {.size = 1 + random_.below(40),
                  .batch_size = 1 + random_.below(6),
                  .shuffle = true,
                  .seed = random_.bits()};
  const std::uint64_t batch_bytes =
      kBytesPerSample * std::min(reader.order.batch_size, reader.order.size);
  reader.prefetch_bytes = 1 + random_.below(12 * batch_bytes);  // Sometimes less than one batch.
  const auto executors = static_cast<std::uint32_t>(1 + random_.below(kMaxExecutors));
  core_.open_job({{reader.job, executors, "a job"}, reader.prefetch_bytes, batch_bytes}, out);
  restart(reader, out);
}

void Trainer::restart(Reader& reader, Effects& out) {
  reader.next = {random_.below(100), 0};
  reader.iterator = core_.start(reader.job, reader.order, reader.next, out);
}

void Trainer::take(Reader& reader, Effects& out) {
  std::optional<client::Delivery> delivery = core_.take(reader.iterator, out);
  if (!delivery) return;
  const std::uint64_t expected = content_of(reader.order.task_at(reader.next));
  reader.next = reader.order.after(reader.next);
  ++reader.taken;
  if (delivery->outcome.error) {
    ++failed_batches;
    return;
  }
  require(content(*delivery) == expected, "each batch comes once, in order, and whole");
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
    const client::Order& order = reader.order;
    std::uint64_t bytes = 0;
    client::Position position = reader.next;
    for (std::uint64_t n = 0; n < batches; ++n, position = order.after(position)) {
      bytes += kBytesPerSample * order.task_at(position).indices.size();
    }
    require(batches == 1 || bytes <= reader.prefetch_bytes,
            "the window stays within prefetch_bytes");
  }
}

}  // namespace feedline::simulator
