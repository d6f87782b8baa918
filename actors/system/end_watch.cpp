#include "actors/system/end_watch.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <functional>
#include <stdexcept>
#include <thread>

namespace feedline::sys {
namespace {

constexpr long kPidfdOpen = 434;  // On every architecture. Older headers lack its name.

// A thread that is started meanwhile takes none of the program's signals.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

Descriptor watch(pid_t pid, std::function<void()> wait_for_end) {
  const long pidfd = ::syscall(kPidfdOpen, pid, 0);
  // A container's filter may answer EPERM to the calls that it does not know.
  if (pidfd >= 0 || (errno != ENOSYS && errno != EPERM)) {
    return Descriptor(static_cast<int>(checked(pidfd, "watching a process")));
  }
  Descriptor ended(checked(::eventfd(0, EFD_CLOEXEC), "watching a process"));
  Descriptor copy(checked(::fcntl(ended.get(), F_DUPFD_CLOEXEC, 0), "watching a process"));
  const SignalsBlocked blocked;
  std::thread([wait = std::move(wait_for_end), event = std::move(copy)] {
    wait();
    ::eventfd_write(event.get(), 1);
  }).detach();
  return ended;
}

}  // namespace

Descriptor watch_child(pid_t child) {
  return watch(child, [child] {
    siginfo_t ignored{};
    TEMP_FAILURE_RETRY(::waitid(P_PID, child, &ignored, WEXITED | WNOWAIT));
  });
}

Descriptor watch_parent(pid_t parent) {
  Descriptor handle = watch(parent, [parent] {
    while (::getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
  if (::getppid() != parent)
    throw std::runtime_error("the process that started this one has ended");
  return handle;
}

}  // namespace feedline::sys
