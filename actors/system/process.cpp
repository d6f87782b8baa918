#include "actors/system/process.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <map>
#include <system_error>

#include "actors/system/affinity.hpp"
#include "actors/system/signals.hpp"

namespace feedline::sys {
namespace {

// glibc has sigabbrev_np() only from 2.32.
std::string signal_name(int number) {
  const std::map<int, const char*> names{
      {SIGABRT, "ABRT"}, {SIGALRM, "ALRM"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGHUP, "HUP"},
      {SIGILL, "ILL"},   {SIGINT, "INT"},   {SIGKILL, "KILL"}, {SIGPIPE, "PIPE"}, {SIGQUIT, "QUIT"},
      {SIGSEGV, "SEGV"}, {SIGSYS, "SYS"},   {SIGTERM, "TERM"}, {SIGTRAP, "TRAP"}, {SIGUSR1, "USR1"},
      {SIGUSR2, "USR2"}, {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}};
  const auto found = names.find(number);
  return found != names.end() ? std::string("SIG") + found->second
                              : "signal " + std::to_string(number);
}

// glibc has the one action from 2.34. A list misses what another thread opens before the spawn.
void close_from(posix_spawn_file_actions_t& files, int first) {
  if (const auto add = reinterpret_cast<int (*)(posix_spawn_file_actions_t*, int)>(
          ::dlsym(RTLD_DEFAULT, "posix_spawn_file_actions_addclosefrom_np"))) {
    add(&files, first);
    return;
  }
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int fd = std::stoi(entry.path().filename());
    if (fd >= first) ::posix_spawn_file_actions_addclose(&files, fd);
  }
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
    close_from(files, first_unused);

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
  const OnAllCpus unbound;
  if (const int code =
          ::posix_spawn(&pid_, program.c_str(), &settings.files, &settings.attributes,
                        c_strings(arguments).data(),
                        environment.empty() ? environ : c_strings(environment).data())) {
    throw std::system_error(code, std::generic_category(), "starting " + program.string());
  }
  try {
    handle_ = watch_child(pid_);
  } catch (...) {
    ::kill(pid_, SIGKILL);
    reap();
    throw;
  }
}

Process::Process(pid_t adopted) : pid_(adopted), handle_(watch_child(adopted)) {}

Process::~Process() {
  if (pid_ == 0) return;
  signal(SIGKILL);
  if (ends_within(std::chrono::seconds(2))) reap();
}

// The host program may have reaped a child that has ended, and its id may then be another's.
void Process::signal(int number) const {
  if (pid_ != 0 && !ends_within({})) ::kill(pid_, number);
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
  return "was killed by " + signal_name(WTERMSIG(status));
}

bool adopt_orphans() { return ::prctl(PR_SET_CHILD_SUBREAPER, 1) == 0; }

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

}  // namespace feedline::sys
