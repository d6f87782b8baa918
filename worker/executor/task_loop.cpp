#include "worker/executor/task_loop.hpp"

#include <map>

#include "actors/protocol/codec.hpp"
#include "actors/system/channel.hpp"
#include "actors/system/progress_cell.hpp"
#include "actors/system/segment.hpp"

namespace feedline::worker {
namespace {

using namespace protocol;

class Executor : private Workbench {
 public:
  Executor(sys::Descriptor socket, sys::Descriptor progress_cell)
      : channel_(std::move(socket)), progress_(std::move(progress_cell)) {}

  void serve(const JobOpener& open_job) {
    while (channel_.fill()) {
      while (std::optional<Message> message = channel_.pop()) {
        if (const Attachment* const memory = attachment_of(*message);
            memory != nullptr && *memory) {
          sys::as_segment(*memory)->map_and_close();
        }
        if (const auto* job = std::get_if<OpenJob>(&*message)) {
          maker_ = open_job(*job);
        } else if (const auto* retire = std::get_if<Retire>(&*message)) {
          slots_.erase(retire->slot);
        } else if (const auto* run = std::get_if<Run>(&*message); run != nullptr && maker_) {
          answer(*run);
        } else {
          throw ProtocolError("the worker sent an unexpected message");
        }
      }
    }
  }

 private:
  void answer(const Run& run) {
    if (run.attachment) slots_[run.slot] = sys::as_segment(run.attachment);
    const auto offered = run.slot != kNoSlot ? slots_.at(run.slot) : nullptr;
    target_ = offered;
    Result result{run.task.key, maker_->make(run.task, run.condemned, *this)};
    working_on(std::nullopt);

    if (result.outcome.bytes > 0) {
      result.slot = target_ == offered ? run.slot : run.fresh_slot;
      if (target_ != offered) result.attachment = slots_[run.fresh_slot] = target_;
    }
    channel_.queue(std::move(result));
    channel_.flush();
    if (target_) std::exchange(target_, nullptr)->close();
  }

  std::span<std::byte> reserve(std::uint64_t bytes) override {
    if (!target_ || target_->bytes().size() < bytes) target_ = sys::Segment::create(bytes);
    return target_->bytes();
  }

  void working_on(std::optional<std::uint64_t> index) override { progress_.set(index); }

  sys::Channel channel_;
  sys::ProgressCell progress_;
  std::unique_ptr<BatchMaker> maker_;
  std::map<SlotId, std::shared_ptr<sys::Segment>> slots_;
  std::shared_ptr<sys::Segment> target_;  // Where the running task writes.
};

}  // namespace

void run_task_loop(sys::Descriptor socket, sys::Descriptor progress_cell,
                   const JobOpener& open_job) {
  Executor(std::move(socket), std::move(progress_cell)).serve(open_job);
}

}  // namespace feedline::worker
