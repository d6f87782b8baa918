#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <utility>

// A forked child inherits objects but not their threads, so it must neither use nor destroy them.
namespace feedline::sys {

// Remembers which process made it.
class OwnerProcess {
 public:
  bool is_current() const { return pid_ == ::getpid(); }

 private:
  pid_t pid_ = ::getpid();
};

// Like make_shared, but the object is destroyed only in the process that made it.
template <class T, class... Arguments>
std::shared_ptr<T> make_process_local(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...),
          [owner_process = OwnerProcess()](T* object) {
            if (owner_process.is_current()) delete object;
          }};
}

// This process's one T. It is never destroyed, because other threads may use it during exit.
template <class T>
T& per_process() {
  struct Holder {
    OwnerProcess owner_process;
    T value;
  };
  static std::atomic<Holder*> current = nullptr;
  Holder* holder = current;
  if (holder == nullptr || !holder->owner_process.is_current()) {
    auto fresh = std::make_unique<Holder>();
    if (current.compare_exchange_strong(holder, fresh.get())) holder = fresh.release();
  }
  return holder->value;
}

}  // namespace feedline::sys
