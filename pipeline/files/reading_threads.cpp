#include "pipeline/files/reading_threads.hpp"

#include <system_error>
#include <thread>

namespace feedline::pipeline {

ReadingThreads::~ReadingThreads() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->is_closed = true;
  shared_->changed.notify_all();
}

bool ReadingThreads::start(std::function<void()> read) {
  std::unique_lock lock(shared_->mutex);
  if (shared_->idle <= shared_->reads.size()) {
    try {
      std::thread(serve, shared_).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++shared_->idle;
  }
  shared_->reads.push_back(std::move(read));
  lock.unlock();
  shared_->changed.notify_one();
  return true;
}

void ReadingThreads::serve(const std::shared_ptr<Shared>& shared) {
  std::unique_lock lock(shared->mutex);
  for (;;) {
    shared->changed.wait(lock, [&] { return shared->is_closed || !shared->reads.empty(); });
    if (shared->is_closed) return;
    std::function<void()> read = std::move(shared->reads.front());
    shared->reads.pop_front();
    --shared->idle;
    lock.unlock();
    read();
    read = nullptr;
    lock.lock();
    ++shared->idle;
  }
}

}  // namespace feedline::pipeline
