#include "trainer_client/pool/client.hpp"

#include <pthread.h>

#include <csignal>

#include "actors/protocol/codec.hpp"
#include "actors/runtime/channel_link.hpp"
#include "actors/runtime/zmq_links.hpp"
#include "actors/system/host.hpp"
#include "actors/system/segment.hpp"
#include "feedline/error.hpp"

namespace feedline::client {
namespace {

using namespace protocol;

constexpr std::size_t kMaxNotices = 32;

struct Instance {
  std::mutex mutex;
  std::weak_ptr<Client> client;
};

}  // namespace

std::shared_ptr<Client> Client::shared() {
  auto& instance = sys::per_process<Instance>();
  const std::scoped_lock lock(instance.mutex);
  std::shared_ptr<Client> client = instance.client.lock();
  if (!client) instance.client = client = sys::make_process_local<Client>();
  return client;
}

std::shared_ptr<Client> Client::if_running() {
  auto& instance = sys::per_process<Instance>();
  const std::scoped_lock lock(instance.mutex);
  return instance.client.lock();
}

Client::Client()
    : pool_(loop_, [this](const std::string& story, bool hopeless) { report(story, hopeless); }),
      network_(loop_, [this](Event event) { handle(std::move(event)); }),
      ticking_(loop_.every(kTickPeriod,
                           [this] {
                             handle(Tick{});
                             pool_.tick();
                           })),
      core_(sys::random_id(), pool_.broker_endpoint()) {
  runtime::add_zmq_transport(network_);
  runtime::add_unix_transport(network_);
  loop_.post([this] { handle(Tick{}); });
  thread_ = std::thread([this] { serve(); });
}

Client::~Client() {
  loop_.stop();
  thread_.join();
}

template <class Change>
void Client::change_core(Change change) {
  if (!is_ours()) return;
  const std::scoped_lock lock(mutex_);
  change();
  post_flush();
}

void Client::post_flush() {
  if (!outbox_.empty() && !std::exchange(flush_posted_, true)) loop_.post([this] { flush(); });
}

void Client::open_job(JobRequest request) {
  change_core([&] { core_.open_job(std::move(request), outbox_); });
}

void Client::close_job(JobId job) {
  change_core([&] {
    core_.close_job(job, outbox_);
    changed_.notify_all();
  });
}

IteratorId Client::start(JobId job, const Order& order, Position start) {
  IteratorId iterator = 0;
  change_core([&] { iterator = core_.start(job, order, start, outbox_); });
  return iterator;
}

IteratorId Client::start_supplied(JobId job, std::uint32_t lanes) {
  IteratorId iterator = 0;
  change_core([&] { iterator = core_.start_supplied(job, lanes); });
  return iterator;
}

void Client::supply(IteratorId iterator, Task task) {
  change_core([&] { core_.supply(iterator, std::move(task), outbox_); });
}

void Client::stop(IteratorId iterator) {
  change_core([&] { core_.stop(iterator, outbox_); });
}

void Client::release(const Loan& loan, bool reusable) {
  change_core([&] { core_.release(loan, reusable, outbox_); });
}

std::optional<Delivery> Client::take(IteratorId iterator, std::chrono::milliseconds timeout) {
  if (!is_ours())
    throw Error("this iterator belongs to the parent process; call iter() after the fork");
  std::unique_lock lock(mutex_);
  std::optional<Delivery> delivery;
  const std::uint64_t faults_before = faults_;
  const auto arrived = [&] {
    if (!core_.is_running(iterator)) throw Error("the loader is closed");
    delivery = core_.take(iterator, outbox_);
    if (!delivery && faults_ != faults_before) throw Error(last_fault_);
    return delivery.has_value();
  };
  if (!arrived() && timeout.count() > 0) changed_.wait_for(lock, timeout, arrived);
  post_flush();
  return delivery;
}

std::optional<Whereabouts> Client::inspect(IteratorId iterator) {
  change_core([&] { core_.inspect(iterator, outbox_); });
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(1),
                    [&] { return core_.whereabouts(iterator).has_value(); });
  return core_.whereabouts(iterator);
}

JobOutput Client::take_output(JobId job) {
  JobOutput output;
  change_core([&] { output = core_.take_output(job); });
  return output;
}

QueueDepths Client::depths(JobId job) const {
  const std::scoped_lock lock(mutex_);
  return core_.depths(job);
}

Readings Client::pool_readings() const {
  const std::scoped_lock lock(mutex_);
  return core_.pool_readings();
}

std::vector<std::string> Client::take_notices() {
  if (!is_ours()) return {};
  const std::scoped_lock lock(mutex_);
  return std::exchange(notices_, {});
}

void Client::serve() {
  sigset_t all;  // Signals are for the program's own threads.
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  ::pthread_setname_np(::pthread_self(), "feedline-client");
  for (;;) {
    try {
      loop_.run();
      return;
    } catch (const std::exception& error) {
      report(error.what(), true);
    }
  }
}

void Client::handle(Event event) {
  if (auto* const received = std::get_if<Received>(&event)) {
    for (const Attachment& memory : attachments_of(received->message))
      sys::as_segment(memory)->map_and_close();
  } else if (const auto* loss = std::get_if<LinkDown>(&event); loss != nullptr && loss->faulted) {
    report(loss->reason, true);
  }
  {
    const std::scoped_lock lock(mutex_);
    core_.handle(std::move(event), outbox_);
  }
  flush();
  changed_.notify_all();
}

void Client::flush() {
  std::unique_lock lock(mutex_);
  flush_posted_ = false;
  Effects effects = std::exchange(outbox_, {});
  lock.unlock();
  network_.apply(std::move(effects));
}

void Client::report(const std::string& story, bool is_fault) {
  const std::scoped_lock lock(mutex_);
  if (is_fault) {
    last_fault_ = "the loader's pool is not working: " + story;
    ++faults_;
    changed_.notify_all();
  } else if (notices_.size() < kMaxNotices) {
    notices_.push_back(story);
  }
}

}  // namespace feedline::client
