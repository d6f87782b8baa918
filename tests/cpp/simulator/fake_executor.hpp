#pragma once

#include <map>
#include <utility>

#include "tests/cpp/simulator/fabric.hpp"

namespace feedline::simulator {

inline constexpr std::uint64_t kBytesPerSample = 100;

// A slot, whose content is one number that stands for its batch.
struct FakeMemory : protocol::Memory {
  FakeMemory(std::uint64_t size, std::shared_ptr<int> tally)
      : bytes(size), census(std::move(tally)) {}

  std::uint64_t bytes;
  std::shared_ptr<int> census;  // Its use count is the number of slots alive, plus one.
  std::uint64_t content = 0;
};

inline std::uint64_t content_of(const protocol::Task& task) {
  std::uint64_t content = 0;
  for (std::size_t n = 0; n < task.indices.size(); ++n) {
    content = protocol::derive_seed(content, task.indices[n] ^ task.sample_seed(n));
  }
  return content;
}

// Scribbles on its slot when a task arrives, and finishes the task a little later.
class FakeExecutor : public Node {
 public:
  FakeExecutor(Node& worker, std::shared_ptr<int> census)
      : Node(worker.name + "'s executor"), census_(std::move(census)) {
    parent = &worker;
  }

  protocol::Effects handle(protocol::Event event, protocol::Time /*now*/) override {
    using namespace protocol;
    auto* const received = std::get_if<Received>(&event);
    if (received == nullptr) return {};
    link_ = received->link;
    if (const auto* retire = std::get_if<Retire>(&received->message)) slots_.erase(retire->slot);
    if (auto* const run = std::get_if<Run>(&received->message)) {
      require(!run_, "an executor is given one task at a time");
      if (run->attachment)
        slots_[run->slot] = std::static_pointer_cast<FakeMemory>(run->attachment);
      require(run->slot == kNoSlot || slots_.contains(run->slot),
              "an executor has its slot's memory");
      if (run->slot != kNoSlot) slots_[run->slot]->content = 0;
      run_ = std::move(*run);
    }
    return {};
  }

  std::optional<std::uint64_t> progress() const override {
    return run_ ? std::optional(run_->task.indices.front()) : std::nullopt;
  }

  protocol::Effects finish() {
    using namespace protocol;
    if (!run_) return {};
    const Run run = *std::exchange(run_, std::nullopt);
    Result result{run.task.key, {}};
    if (!run.condemned.empty()) {
      result.outcome.error = run.condemned.front();
      return {Send{link_, result}};
    }
    result.outcome.samples = run.task.indices.size();
    result.outcome.bytes = kBytesPerSample * run.task.indices.size();
    result.slot = run.slot;
    if (run.slot == kNoSlot || slots_.at(run.slot)->bytes < result.outcome.bytes) {
      result.slot = run.fresh_slot;
      result.attachment = slots_[result.slot] =
          std::make_shared<FakeMemory>(result.outcome.bytes, census_);
    }
    slots_.at(result.slot)->content = content_of(run.task);
    return {Send{link_, result}};
  }

 private:
  std::shared_ptr<int> census_;
  protocol::LinkId link_ = protocol::kNoLink;
  std::optional<protocol::Run> run_;
  std::map<protocol::SlotId, std::shared_ptr<FakeMemory>> slots_;
};

}  // namespace feedline::simulator
