#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace feedline::pipeline {

// Runs reads that may hang, each at once, on threads that are started as needed and then reused.
// They are never joined, so a read that hangs holds up only whoever needs its result.
class ReadingThreads {
 public:
  ReadingThreads() = default;
  ReadingThreads(const ReadingThreads&) = delete;
  ReadingThreads& operator=(const ReadingThreads&) = delete;
  ~ReadingThreads();

  // False if the process may have no more threads.
  bool start(std::function<void()> read);

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> reads;
    std::size_t idle = 0;
    bool is_closed = false;
  };

  static void serve(const std::shared_ptr<Shared>& shared);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace feedline::pipeline
