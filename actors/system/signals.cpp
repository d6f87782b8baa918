#include "actors/system/signals.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "actors/system/progress_cell.hpp"

namespace feedline::sys {
namespace {

using Action = struct sigaction;

std::array<Action, NSIG> displaced;
std::atomic<pid_t> survivor = 0;

bool is_from_outside(const siginfo_t& info) {
  if (info.si_code != SI_USER && info.si_code != SI_QUEUE) return false;
  // Only its worker may ask an executor for its stack, since writing that can crash a busy Python.
  if (info.si_signo == ProgressCell::kStackSignal) return info.si_pid != ::getppid();
  const pid_t self = ::getpid();
  return info.si_pid != self && (self == survivor || info.si_pid != ::getppid());
}

void filter_signal(int number, siginfo_t* info, void* context) {
  if (is_from_outside(*info)) return;
  const Action& action = displaced[number];
  if (action.sa_handler == SIG_DFL) {
    ::sigaction(number, &action, nullptr);
    ::raise(number);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
}

}  // namespace

const sigset_t& job_signals() {
  static const sigset_t signals = [] {
    sigset_t set;
    ::sigemptyset(&set);
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGXCPU,
                             SIGVTALRM, SIGPROF, SIGIO, SIGPWR, ProgressCell::kStackSignal}) {
      ::sigaddset(&set, number);
    }
    for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) ::sigaddset(&set, number);
    return set;
  }();
  return signals;
}

void survive_job_signals() {
  survivor = ::getpid();
  for (int number = 1; number < NSIG; ++number) survive_job_signal(number);
  ::pthread_sigmask(SIG_UNBLOCK, &job_signals(), nullptr);
}

void survive_job_signal(int number) {
  Action present{};
  if (::sigismember(&job_signals(), number) != 1 || ::sigaction(number, nullptr, &present) != 0 ||
      present.sa_handler == SIG_IGN || present.sa_sigaction == filter_signal) {
    return;
  }
  if (survivor == 0) survivor = ::getpid();
  displaced.at(number) = present;
  Action filtering{};
  filtering.sa_sigaction = filter_signal;
  filtering.sa_mask = job_signals();  // Several at once would overflow Python's small signal stack.
  filtering.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  ::sigaction(number, &filtering, nullptr);
}

}  // namespace feedline::sys
