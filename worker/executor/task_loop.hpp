#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "actors/protocol/task_context.hpp"
#include "actors/system/channel.hpp"
#include "actors/system/process.hpp"
#include "actors/system/progress_cell.hpp"

namespace feedline::worker {

// What differs between the native executor and Python's. Only Python's is prepared or forked.
class Program {
 public:
  virtual ~Program() = default;

  virtual void open(const protocol::OpenJob& job) = 0;
  virtual protocol::Outcome make(const protocol::Run& run, protocol::TaskContext& context) = 0;

  virtual void prepare(const std::string& preamble);
  virtual pid_t fork();
  virtual void on_forked() {}  // In the new process, once it has its own socket and progress cell.

  // Runs `wait`, which blocks until the worker sends something.
  virtual void idle(const std::function<void()>& wait) { wait(); }
};

// The life of an executor or a template: it does what the worker sends, one thing at a time and on
// one thread, until the worker dismisses it or closes the socket.
class TaskLoop : private protocol::TaskContext {
 public:
  // Takes the descriptors that the worker gave this process, and ends the process with the worker.
  explicit TaskLoop(int socket = sys::kFirstInheritedFd,
                    int progress_cell = sys::kFirstInheritedFd + 1);

  void serve(Program& program);

  sys::ProgressCell& progress() { return *progress_; }

  // During a task: the slot that it writes, which is empty if none was offered, and a new one to
  // write instead.
  const std::shared_ptr<sys::Segment>& slot() const { return target_; }
  const std::shared_ptr<sys::Segment>& replace_slot(std::uint64_t bytes);

  // In a trial, each step must be announced, which waits until the client has noted it.
  bool is_on_trial() const { return trial_.has_value(); }
  void announce(std::uint64_t step);

  // Any thread may call it.
  void send(const protocol::Message& message);

 private:
  void handle(protocol::Message& message, Program& program);
  void answer(const protocol::Run& run, Program& program);
  void fork(const protocol::Fork& request, Program& program);
  void connect(sys::Descriptor socket, sys::Descriptor progress_cell);

  std::span<std::byte> reserve(std::uint64_t bytes) override;
  void working_on(std::optional<std::uint64_t> index) override;

  std::optional<sys::Channel> channel_;
  std::mutex sending_;
  std::optional<sys::ProgressCell> progress_;
  std::map<protocol::SlotId, std::shared_ptr<sys::Segment>> slots_;
  std::shared_ptr<sys::Segment> target_;
  protocol::Attachment input_;  // Of the next task.
  std::optional<protocol::TaskKey> trial_;
  bool has_job_ = false;
  bool is_over_ = false;
};

}  // namespace feedline::worker
