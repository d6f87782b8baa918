#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "actors/runtime/wire_link.hpp"
#include "actors/system/process_local.hpp"
#include "trainer_client/core/client_core.hpp"
#include "trainer_client/pool/private_pool.hpp"
#include "trainer_client/settings/settings.hpp"

namespace feedline::client {

// The client core with its thread, shared by a process's loaders that use one pool. Any thread
// may call it. Calls change the core at once, under the lock, and leave the effects to the client's
// thread, so taking a ready batch never waits for a socket.
class Client {
 public:
  static std::shared_ptr<Client> shared(const PoolChoice& pool);      // Starts it if need be.
  static std::shared_ptr<Client> if_running(const PoolChoice& pool);  // Or null.

  explicit Client(const PoolChoice& pool);
  ~Client();

  // Calls a method of the core that adds no effects, and gives its result.
  template <class Method, class... Arguments>
  auto ask(Method method, Arguments... arguments) {
    if (!is_ours()) return std::invoke_result_t<Method, ClientCore&, Arguments...>();
    const std::scoped_lock lock(mutex_);
    return (core_.*method)(arguments...);
  }

  // Calls one that adds effects, which are its last argument.
  template <class Method, class... Arguments>
  void tell(Method method, Arguments... arguments) {
    change_core([&] { (core_.*method)(std::move(arguments)..., outbox_); });
  }

  // A shared pool's results arrive by way of `make_receiver`, on the client's thread.
  void open_job(JobRequest request, runtime::ReceiverFactory make_receiver);
  void close_job(protocol::JobId job);
  IteratorId start(protocol::JobId job, const IndexSequence& order, Position start);

  void watch_exits(protocol::JobId job, bool dismisses_all);
  bool exit_within(protocol::JobId job, std::chrono::milliseconds timeout);

  // Empty after `timeout`. Throws Error if the job is closed, if a private pool faults during the
  // wait, or if a shared one will not have this trainer.
  std::optional<Delivery> take(IteratorId iterator, std::chrono::milliseconds timeout);

  // What holds up the iterator's oldest task. Empty if the worker has not said within a second.
  std::optional<StallReport> inspect(IteratorId iterator);

  // What the user should be told, since the last call.
  std::vector<std::string> take_notices();

 private:
  // False in a forked child, where take() throws and the other calls do nothing.
  bool is_ours() const { return owner_process_.is_current(); }

  template <class Change>
  void change_core(Change change) {
    if (!is_ours()) return;
    const std::scoped_lock lock(mutex_);
    change();
    post_flush();
  }

  void post_flush();
  void check_outage(protocol::Time waited);

  // These run on the client's thread.
  void serve();
  void handle(protocol::Event event);
  void flush();
  std::unique_ptr<runtime::AttachmentReceiver> receiver_for(const protocol::Message& message,
                                                            std::uint64_t bytes);
  void report(const std::string& message, bool is_fault);

  sys::OwnerProcess owner_process_;
  runtime::EventLoop loop_;
  std::unique_ptr<PrivatePool> pool_;  // Null with a shared one.
  runtime::Network network_;
  runtime::EventLoop::Registration ticking_;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  ClientCore core_;
  protocol::Effects outbox_;
  std::map<protocol::JobId, runtime::ReceiverFactory> receiver_factories_;
  std::string told_outage_;
  protocol::Time outage_wait_{};  // How long the user has waited through the present outage.
  bool flush_posted_ = false;
  std::vector<std::string> notices_;
  std::string last_fault_;
  std::uint64_t faults_ = 0;

  std::thread thread_;
};

}  // namespace feedline::client
