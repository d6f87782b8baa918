#include "actors/runtime/resolver.hpp"

#include <pthread.h>

#include <mutex>
#include <thread>
#include <utility>

#include "actors/protocol/limits.hpp"

namespace feedline::runtime {
namespace {

// A look-up's thread may outlive the loop, so it is polled and posts nothing.
constexpr std::chrono::milliseconds kPollPeriod{5};

}  // namespace

// Shared by the loop's thread and the look-up's.
class Resolver::Name : public std::enable_shared_from_this<Name> {
 public:
  // Starts a look-up unless one is running.
  void refresh(const LookUp& look_up, const std::string& name, const Timeouts& timeouts) {
    const std::scoped_lock lock(mutex_);
    if (is_running_) return;
    std::thread([self = shared_from_this(), look_up, name] { self->run(look_up, name); }).detach();
    is_running_ = true;
    const Clock::time_point now = Clock::now();
    if (host_.empty()) {
      deadline_ = now + timeouts.with_no_address;
    } else {
      const bool is_recent = now - ended_ < timeouts.recent;
      deadline_ = now + (is_recent ? timeouts.after_recent_one : timeouts.with_old_address);
    }
  }

  // Nothing while the look-up is worth waiting for.
  std::optional<Answer> answer(const sys::TcpAddress& address) {
    const std::scoped_lock lock(mutex_);
    if (is_running_ && Clock::now() < deadline_) return std::nullopt;
    if (!host_.empty()) return Answer{sys::TcpAddress{host_, address.port}};
    if (!is_running_) return Answer{std::nullopt, failure_};
    return Answer{std::nullopt, "looking up " + address.host + ": no name server answers"};
  }

 private:
  void run(const LookUp& look_up, const std::string& name) {
    ::pthread_setname_np(::pthread_self(), "feedline-lookup");
    std::string host;
    std::string failure;
    try {
      host = look_up({name, 1}).host;
    } catch (const std::exception& error) {
      failure = error.what();
    }
    const std::scoped_lock lock(mutex_);
    if (!host.empty()) host_ = std::move(host);
    failure_ = std::move(failure);
    ended_ = Clock::now();
    is_running_ = false;
  }

  std::mutex mutex_;
  bool is_running_ = false;
  Clock::time_point deadline_;  // Of the running look-up.
  Clock::time_point ended_;     // The one before it.
  std::string host_;            // The last that was found.
  std::string failure_;
};

EventLoop::Registration Resolver::find(const sys::TcpAddress& address,
                                       std::function<void(const Answer&)> handler) {
  if (names_.size() > protocol::kMaxPeers) {
    std::erase_if(names_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  std::shared_ptr<Name>& name = names_[address.host];
  if (!name) name = std::make_shared<Name>();
  name->refresh(look_up_, address.host, timeouts_);

  const auto polling = std::make_shared<EventLoop::Registration>();
  *polling =
      loop_.every(kPollPeriod, [name, address, handler = std::move(handler), own = polling.get()] {
        if (const std::optional<Answer> answer = name->answer(address)) {
          own->reset();
          handler(*answer);
        }
      });
  return polling;
}

}  // namespace feedline::runtime
