#include "worker/executor_link.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "actors/runtime/channel_link.hpp"
#include "actors/system/affinity.hpp"
#include "actors/system/process.hpp"
#include "actors/system/progress_cell.hpp"
#include "actors/system/unix_socket.hpp"

namespace feedline::worker {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using runtime::EventLoop;

// How long a process is given to write its stack, and how often its progress is looked at.
constexpr auto kPollPeriod = 50ms;

constexpr int kReadsToEmptyASocket = 8;

class ExecutorLink : public runtime::ChannelLink {
 public:
  ExecutorLink(runtime::Network& network, LinkId id, sys::Descriptor socket,
               std::set<pid_t>& watched, OrphanGroups& orphans, bool can_adopt)
      : ChannelLink(network, id, std::move(socket)),
        watched_(watched),
        orphans_(orphans),
        can_adopt_(can_adopt) {}

  // A large process takes a while to die, and the worker has others to serve.
  ~ExecutorLink() override {
    if (!process_) return;
    process_->kill_group();
    watched_.erase(process_->pid());
    process_->disown();
  }

  void exec(const std::vector<std::string>& command, const std::vector<std::string>& environment,
            const sys::Descriptor& socket) {
    process_.emplace(command.front(), std::vector(command.begin() + 1, command.end()),
                     std::vector{socket.get(), progress_.fd()}, environment);
    watch();
    network().loop().post([&network = network(), link = id(), pid = process_->pid()] {
      network.deliver(link, Hello{static_cast<Incarnation>(pid)});
    });
  }

  void fork_from(LinkId parent, sys::Descriptor socket) {
    const Fork request{{std::make_shared<sys::File>(std::move(socket)), progress_.memory()}};
    network().guard(parent, [&](Link& link) { link.send(request); });
  }

  void limit_samples(Time timeout) {
    timing_ = network().loop().every(kPollPeriod, [this, timeout] { time_sample(timeout); });
  }

  // A fork gets nothing to do until it can be killed.
  void send(Message message) override {
    if (const auto* inspect = std::get_if<Inspect>(&message)) {
      inspect_task(inspect->key);
    } else if (std::holds_alternative<Dismiss>(message)) {
      dismiss();
    } else if (process_) {
      ChannelLink::send(std::move(message));
    } else {
      held_.push_back(std::move(message));
    }
  }

 private:
  void on_message(Message message) override {
    // A template's forks would be lost to a worker that cannot adopt them. Only a template with
    // exactly one thread is forked, and otherwise each executor is started afresh.
    if (auto* threads = std::get_if<Threads>(&message); threads != nullptr && !can_adopt_) {
      threads->count = 0;
    }
    const auto* hello = std::get_if<Hello>(&message);
    if (hello == nullptr || process_) return ChannelLink::on_message(std::move(message));
    process_.emplace(static_cast<pid_t>(hello->sender));
    watch();
    for (Message& held : std::exchange(held_, {})) send(std::move(held));
    ChannelLink::on_message(std::move(message));
  }

  // One that has begun no task has nothing to finish, and may be long in starting.
  void dismiss() {
    is_leaving_ = progress_.dismiss();
    if (is_leaving_) return ChannelLink::send(Dismiss{});
    if (process_) return process_->kill_group();
    network().lose({.link = id(), .reason = "was dismissed"});
  }

  // The link is down only once the process is known to have ended, and how.
  void on_end() override {
    if (is_leaving_) return;
    if (process_) return process_->kill_group();
    network().lose({.link = id(), .reason = "could not fork", .fork_failed = true});
  }

  void watch() {
    watched_.insert(process_->pid());
    watching_ = network().loop().watch(process_->fd(), EventLoop::Ready::kToRead, [this] {
      network().guard(id(), [this](Link& /*self*/) { handle_exit(); });
    });
  }

  void handle_exit() {
    for (int turn = 0; turn < kReadsToEmptyASocket; ++turn) read();  // Its last words.
    const pid_t pid = process_->pid();
    if (!is_leaving_) process_->kill_group();
    watched_.erase(pid);
    LinkDown death{.link = id(), .reason = process_->reap(), .sample = progress_.get().sample};
    if (is_leaving_) orphans_.add(pid);
    if (overrun_) {
      death.reason =
          fmt::format("was killed after the sample_timeout of {:g} s", overrun_->count());
      death.sample = seen_.sample;
      death.timed_out = true;
    }
    death.stack = progress_.take_stack();
    network().lose(std::move(death));
  }

  // Counts polls and not the clock, so that time in which the host was stopped is no one's fault.
  void time_sample(Time timeout) {
    if (overrun_) return process_->kill_group();
    const sys::ProgressCell::Progress now = progress_.get();
    spent_ = std::exchange(seen_, now) == now && now.sample ? spent_ + Time(kPollPeriod) : Time{};
    if (spent_ < timeout * std::max<std::uint64_t>(now.samples_at_once, 1)) return;
    overrun_ = timeout;
    ask_for_stack();
  }

  void inspect_task(const TaskKey& key) {
    ask_for_stack();
    inspecting_ = network().loop().every(kPollPeriod, [this, key] {
      inspecting_.reset();
      network().guard(id(), [&](Link& /*self*/) {
        network().deliver(id(), Activity{key, progress_.get().sample, progress_.take_stack()});
      });
    });
  }

  void ask_for_stack() {
    progress_.take_stack();
    if (process_) process_->signal(sys::ProgressCell::kStackSignal);
  }

  std::set<pid_t>& watched_;
  OrphanGroups& orphans_;
  bool can_adopt_;
  bool is_leaving_ = false;
  sys::ProgressCell progress_;
  std::optional<sys::Process> process_;  // Empty until a fork has said who it is.
  std::vector<Message> held_;
  sys::ProgressCell::Progress seen_;
  Time spent_{};                 // On that step.
  std::optional<Time> overrun_;  // The timeout, once it has been passed.
  EventLoop::Registration watching_;
  EventLoop::Registration timing_;
  EventLoop::Registration inspecting_;
};

}  // namespace

ExecutorTransport::ExecutorTransport(std::filesystem::path native_program, OwnPython python)
    : native_program_(std::move(native_program)),
      python_(std::move(python)),
      orphans_(python_ ? std::optional<Time>(kGraceTicks * kTickPeriod) : std::nullopt),
      can_adopt_(sys::adopt_orphans()) {
  // Executors would each bind themselves to the first core.
  for (const std::string_view name : sys::kBindingVariables) ::unsetenv(name.data());
}

// A container's init may reap nothing.
ExecutorTransport::~ExecutorTransport() {
  orphans_.kill_all();
  for (int tries = 0; tries < 400 && sys::reap_strays({}); ++tries)
    std::this_thread::sleep_for(2ms);
}

Interpreter ExecutorTransport::choose(Interpreter wanted) const {
  if (wanted.command.empty()) {
    Interpreter native{python_.value_or(std::vector<std::string>())};
    native.command.insert(native.command.begin(), native_program_);
    return native;
  }
  if (!python_) return wanted;
  if (python_->empty()) {
    throw std::runtime_error("this worker has no Python; start it with `feedline worker`");
  }
  const auto name = [](std::string_view variable) {
    return variable.substr(0, variable.find('='));
  };
  Interpreter own{*python_, wanted.environment};
  for (char* const* variable = environ; *variable != nullptr; ++variable) {
    if (std::ranges::count(wanted.environment, name(*variable), name) == 0) {
      own.environment.emplace_back(*variable);
    }
  }
  return own;
}

// Relative entries of PYTHONPATH and LD_LIBRARY_PATH start here, and with one of those Python
// cannot start in a directory that has been removed. A private worker follows its trainer.
void ExecutorTransport::enter_directory() const {
  const pid_t followed = python_ ? ::getpid() : ::getppid();
  std::error_code error;
  const auto wanted = std::filesystem::read_symlink(fmt::format("/proc/{}/cwd", followed), error);
  if (!error) std::filesystem::current_path(wanted, error);
  if (error) std::filesystem::current_path("/", error);
}

EventLoop::Registration ExecutorTransport::add_to(runtime::Network& network,
                                                  std::function<void(std::uint64_t)> tell_memory) {
  network.add_transport(kExecutorEndpoint, [this, &network](const Dial& dial) {
    auto [ours, theirs] = sys::socket_pair();
    auto link = std::make_shared<ExecutorLink>(network, dial.link, std::move(ours), watched_,
                                               orphans_, can_adopt_);
    if (dial.fork_from != kNoLink) {
      link->fork_from(dial.fork_from, std::move(theirs));
    } else {
      const Interpreter chosen = choose(dial.interpreter);
      enter_directory();
      link->exec(chosen.command, chosen.environment, theirs);
    }
    if (dial.sample_timeout > Time{}) link->limit_samples(dial.sample_timeout);
    return link;
  });
  return network.loop().every(kPollPeriod, [this, tell = std::move(tell_memory)] {
    sys::reap_strays(watched_);
    orphans_.check();
    tell(memory_.bytes(watched_));
  });
}

}  // namespace feedline::worker
