#include "actors/system/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "actors/system/signals.hpp"

namespace feedline::sys {
namespace {

Descriptor open_pidfd(pid_t pid) {
  return Descriptor(static_cast<int>(
      checked(::syscall(SYS_pidfd_open, pid, 0), "watching a process (this needs Linux 5.3)")));
}

std::vector<char*> c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

struct SpawnSettings {
  explicit SpawnSettings(const std::vector<int>& inherited) {
    // Copies above the target numbers, so that placing one cannot overwrite the source of the next.
    const int first_unused = kFirstInheritedFd + static_cast<int>(inherited.size());
    copies.reserve(inherited.size());
    for (const int fd : inherited) {
      copies.emplace_back(
          checked(::fcntl(fd, F_DUPFD_CLOEXEC, first_unused), "copying a descriptor"));
    }
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int target = kFirstInheritedFd;
    for (const Descriptor& copy : copies) {
      ::posix_spawn_file_actions_adddup2(&files, copy.get(), target++);
    }
    ::posix_spawn_file_actions_addclosefrom_np(&files, first_unused);

    sigset_t signals;
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setsigmask(&attributes, &job_signals());
    ::sigfillset(&signals);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    ::posix_spawnattr_setflags(&attributes,
                               POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  }
  SpawnSettings(const SpawnSettings&) = delete;
  SpawnSettings& operator=(const SpawnSettings&) = delete;
  ~SpawnSettings() {
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&files);
  }

  std::vector<Descriptor> copies;
  posix_spawn_file_actions_t files{};
  posix_spawnattr_t attributes{};
};

}  // namespace

Process::Process(const std::filesystem::path& program, std::vector<std::string> arguments,
                 const std::vector<int>& inherited, std::vector<std::string> environment) {
  arguments.insert(arguments.begin(), program);

  const SpawnSettings settings(inherited);
  if (const int code =
          ::posix_spawn(&pid_, program.c_str(), &settings.files, &settings.attributes,
                        c_strings(arguments).data(),
                        environment.empty() ? environ : c_strings(environment).data())) {
    throw std::system_error(code, std::generic_category(), "starting " + program.string());
  }
  try {
    handle_ = open_pidfd(pid_);
  } catch (...) {
    ::kill(pid_, SIGKILL);
    reap();
    throw;
  }
}

Process::Process(pid_t adopted) : pid_(adopted), handle_(open_pidfd(adopted)) {}

Process::~Process() {
  if (pid_ == 0) return;
  signal(SIGKILL);
  if (ends_within(std::chrono::seconds(2))) reap();
}

void Process::signal(int number) const {
  ::syscall(SYS_pidfd_send_signal, fd(), number, nullptr, 0);
}

// The group's id cannot have been reused, since its leader has not been reaped.
void Process::kill_group() const {
  if (pid_ != 0) ::kill(-pid_, SIGKILL);
}

bool Process::ends_within(std::chrono::milliseconds timeout) const {
  pollfd ended{fd(), POLLIN, 0};
  return TEMP_FAILURE_RETRY(::poll(&ended, 1, static_cast<int>(timeout.count()))) > 0;
}

std::string Process::reap() {
  int status = 0;
  const pid_t pid = std::exchange(pid_, 0);
  // The host program may ignore SIGCHLD or reap every child itself.
  if (TEMP_FAILURE_RETRY(::waitpid(pid, &status, 0)) < 0) return "ended";
  if (WIFEXITED(status)) return "exited with status " + std::to_string(WEXITSTATUS(status));
  const char* const name = ::sigabbrev_np(WTERMSIG(status));
  return name != nullptr ? std::string("was killed by SIG") + name
                         : "was killed by signal " + std::to_string(WTERMSIG(status));
}

void adopt_orphans() { checked(::prctl(PR_SET_CHILD_SUBREAPER, 1), "adopting orphans"); }

bool reap_strays(const std::set<pid_t>& owned) {
  for (;;) {
    siginfo_t ended{};
    if (::waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) < 0) return false;
    if (ended.si_pid == 0 || owned.contains(ended.si_pid)) return true;
    ::waitpid(ended.si_pid, nullptr, 0);
  }
}

namespace {

// It returns only in the orphan. It has a frame of its own, since the stack is the caller's.
[[gnu::noinline]] void leave_an_orphan(const std::function<pid_t()>& fork) noexcept {
  const pid_t between = ::getpid();
  if (fork() != 0) ::_exit(0);
  ::setsid();
  while (::getppid() == between) ::usleep(200);
}

}  // namespace

// The process in between ends at once. It borrows this one's memory, since to copy and free the
// page tables of a Python with torch takes as long as the fork that is wanted. So `fork` has the
// effects here that it would have had if this process had called it.
bool fork_for_parent(const std::function<pid_t()>& fork) {
  // NOLINTBEGIN(clang-analyzer-*)
  const pid_t between = ::vfork();
  if (between == 0) {
    leave_an_orphan(fork);
    return true;
  }
  // NOLINTEND(clang-analyzer-*)
  checked(between, "forking an executor");
  TEMP_FAILURE_RETRY(::waitpid(between, nullptr, 0));
  return false;
}

Descriptor watch_parent(pid_t parent) {
  Descriptor handle = open_pidfd(parent);
  if (::getppid() != parent)
    throw std::runtime_error("the process that started this one has ended");
  return handle;
}

}  // namespace feedline::sys
