#include "worker/executor/task_loop.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "actors/protocol/overloaded.hpp"
#include "actors/system/host.hpp"
#include "actors/system/process.hpp"
#include "actors/system/signals.hpp"

namespace feedline::worker {

using namespace protocol;

namespace {

[[noreturn]] void refuse() { throw ProtocolError("the worker sent an unexpected message"); }

}  // namespace

void Program::prepare(const std::string& /*preamble*/) { refuse(); }
pid_t Program::fork() { refuse(); }

TaskLoop::TaskLoop(int socket, int progress_cell) {
  connect(sys::Descriptor(socket), sys::Descriptor(progress_cell));
}

void TaskLoop::serve(Program& program) {
  while (!is_over_) {
    if (std::optional<Message> message = channel_->pop()) {
      handle(*message, program);
    } else {
      program.idle([&] { is_over_ = !channel_->fill(); });
    }
  }
}

const std::shared_ptr<sys::Segment>& TaskLoop::replace_slot(std::uint64_t bytes) {
  return target_ = sys::Segment::create(bytes);
}

void TaskLoop::send(const Message& message) {
  const std::scoped_lock lock(sending_);
  channel_->queue(message);
  channel_->flush();
}

// Once dismissed it is sent nothing more, and finishes its task unannounced.
void TaskLoop::announce(std::uint64_t step) {
  if (!trial_ || is_over_) return;
  send(Step{*trial_, step});
  while (!is_over_) {
    const std::optional<Message> message = channel_->pop();
    if (!message) {
      is_over_ = !channel_->fill();
    } else if (const auto* retire = std::get_if<Retire>(&*message)) {
      slots_.erase(retire->slot);
    } else if (std::holds_alternative<Dismiss>(*message)) {
      is_over_ = true;
    } else {
      return std::holds_alternative<Proceed>(*message) ? void() : refuse();
    }
  }
}

// The wait for the client is no part of any sample's time.
void TaskLoop::working_on(std::optional<std::uint64_t> index) {
  if (trial_ && index) {
    progress_->set(std::nullopt);
    announce(*index);
  }
  progress_->set(index);
}

void TaskLoop::handle(Message& message, Program& program) {
  std::visit(Overloaded{
                 [&](Prepare& prepare) { program.prepare(prepare.preamble); },
                 [&](OpenJob& job) {
                   program.open(job);
                   has_job_ = true;
                 },
                 [&](AskThreads&) { send(Threads{sys::thread_count()}); },
                 [&](Fork& request) { fork(request, program); },
                 [&](Input& input) { input_ = std::move(input.attachment); },
                 [&](Run& run) {
                   run.task.input = std::move(input_);
                   has_job_ ? answer(run, program) : refuse();
                 },
                 [&](Dismiss&) { is_over_ = true; },
                 [&](Retire& retire) { slots_.erase(retire.slot); },
                 [&](auto& /*unexpected*/) { refuse(); },
             },
             message);
}

void TaskLoop::answer(const Run& run, Program& program) {
  if (!progress_->start_task()) return;
  if (run.attachment) {
    const auto& slot = slots_[run.slot] = sys::as_segment(run.attachment);
    slot->map(MAP_POPULATE);
    slot->release();
  }
  const auto offered = run.slot != kNoSlot ? slots_.at(run.slot) : nullptr;
  target_ = offered;
  trial_ = run.is_on_trial ? std::optional(run.task.key) : std::nullopt;
  Result result{run.task.key, program.make(run, *this)};
  working_on(std::nullopt);

  if (result.outcome.bytes > 0) {
    result.slot = target_ == offered ? run.slot : run.fresh_slot;
    if (target_ != offered) result.attachment = slots_[run.fresh_slot] = target_;
  }
  send(std::move(result));
  if (target_) std::exchange(target_, nullptr)->release();
}

void TaskLoop::fork(const Fork& request, Program& program) {
  if (request.attachments.size() != 2) refuse();
  if (sys::thread_count() != 1) throw std::runtime_error("a template has started a thread");
  if (!sys::fork_for_parent([&] { return program.fork(); })) return;
  channel_->abandon();
  connect(sys::as_file(request.attachments[0]).release(),
          sys::as_file(request.attachments[1]).release());
  send(Hello{static_cast<Incarnation>(::getpid())});
  program.on_forked();
}

void TaskLoop::connect(sys::Descriptor socket, sys::Descriptor progress_cell) {
  // The worker's main thread is the parent, so this fires exactly when the worker ends. If it has
  // ended already, the socket says so.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  sys::survive_job_signals();
  for (const int fd : {socket.get(), progress_cell.get()}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  channel_.emplace(std::move(socket));
  progress_.emplace(std::move(progress_cell));
}

std::span<std::byte> TaskLoop::reserve(std::uint64_t bytes) {
  if (!target_ || target_->bytes().size() < bytes) replace_slot(bytes);
  return target_->bytes();
}

}  // namespace feedline::worker
