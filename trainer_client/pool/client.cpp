#include "trainer_client/pool/client.hpp"

#include <pthread.h>

#include <csignal>

#include "actors/protocol/codec.hpp"
#include "actors/runtime/channel_link.hpp"
#include "actors/system/affinity.hpp"
#include "actors/system/host.hpp"
#include "actors/system/segment.hpp"
#include "feedline/error.hpp"

namespace feedline::client {
namespace {

using namespace protocol;

constexpr std::size_t kMaxNotices = 32;

// An empty pool is not worth a word while its workers come back to a new broker.
constexpr Time kPatience{1.5};

struct Instances {
  static auto name_of(const PoolChoice& pool) {
    return pool ? std::pair(pool->broker, pool->key.dialler.public_key)
                : std::pair(std::string(), runtime::PoolKey::Bytes{});
  }

  std::mutex mutex;
  std::map<std::pair<std::string, runtime::PoolKey::Bytes>, std::weak_ptr<Client>> clients;
};

// For the results of a job that has been closed.
class Discard : public runtime::AttachmentReceiver {
  void add(std::span<const std::byte> /*chunk*/) override {}
  void finish(Message& /*message*/) override {}
};

}  // namespace

std::shared_ptr<Client> Client::shared(const PoolChoice& pool) {
  auto& instances = sys::per_process<Instances>();
  const std::scoped_lock lock(instances.mutex);
  std::weak_ptr<Client>& known = instances.clients[Instances::name_of(pool)];
  std::shared_ptr<Client> client = known.lock();
  if (!client) known = client = sys::make_process_local<Client>(pool);
  return client;
}

std::shared_ptr<Client> Client::if_running(const PoolChoice& pool) {
  auto& instances = sys::per_process<Instances>();
  const std::scoped_lock lock(instances.mutex);
  const auto known = instances.clients.find(Instances::name_of(pool));
  return known != instances.clients.end() ? known->second.lock() : nullptr;
}

Client::Client(const PoolChoice& pool)
    : pool_(pool ? nullptr
                 : std::make_unique<PrivatePool>(loop_, std::bind_front(&Client::report, this))),
      network_(loop_, {[this](Event event) { handle(std::move(event)); },
                       [this](const Notice& notice) { report(notice.text, false); }}),
      ticking_(loop_.every(kTickPeriod,
                           [this] {
                             handle(Tick{});
                             if (pool_) pool_->tick();
                           })),
      core_({sys::random_id(), pool ? pool->broker : pool_->broker_endpoint(), sys::process_name(),
             pool.has_value()}) {
  const sys::OnAllCpus unbound;  // Its threads must not share the trainer's one core.
  if (pool) {
    add_wire_transport(network_, pool->key, std::bind_front(&Client::receiver_for, this),
                       pool->broker);
  } else {
    add_wire_transport(network_, std::nullopt);
    add_unix_transport(network_);
  }
  loop_.post([this] { handle(Tick{}); });
  thread_ = std::thread([this] { serve(); });
}

Client::~Client() {
  loop_.stop();
  thread_.join();
}

void Client::post_flush() {
  if (!outbox_.empty() && !std::exchange(flush_posted_, true)) loop_.post([this] { flush(); });
}

void Client::open_job(JobRequest request, runtime::ReceiverFactory make_receiver) {
  change_core([&] {
    receiver_factories_[request.open.job] = std::move(make_receiver);
    core_.open_job(std::move(request), outbox_);
  });
}

void Client::close_job(JobId job) {
  change_core([&] {
    core_.close_job(job, outbox_);
    receiver_factories_.erase(job);
    changed_.notify_all();
  });
}

IteratorId Client::start(JobId job, const IndexSequence& order, Position start) {
  IteratorId iterator = 0;
  change_core([&] { iterator = core_.start(job, order, start, outbox_); });
  return iterator;
}

void Client::watch_exits(JobId job, bool dismisses_all) {
  change_core([&] {
    core_.watch_exits(job, dismisses_all, outbox_);
    changed_.notify_all();
  });
}

bool Client::exit_within(JobId job, std::chrono::milliseconds timeout) {
  if (!is_ours()) return true;
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [&] { return core_.have_exited(job); });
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
  if (!arrived() && timeout.count() > 0 && !changed_.wait_for(lock, timeout, arrived)) {
    check_outage(timeout);
  }
  if (delivery) outage_wait_ = {};
  post_flush();
  return delivery;
}

// Only someone who is kept waiting is told, and once: the loader's stall warnings repeat it.
void Client::check_outage(Time waited) {
  const std::optional<Outage> outage = core_.outage();
  if (outage && outage->is_permanent) throw Error(outage->message);
  if (!outage) {
    outage_wait_ = {};
    told_outage_.clear();
  } else if ((outage_wait_ += waited) >= kPatience &&
             std::exchange(told_outage_, outage->message) != outage->message) {
    notices_.push_back("waiting: " + outage->message);
  }
}

std::optional<StallReport> Client::inspect(IteratorId iterator) {
  tell(&ClientCore::inspect, iterator);
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(1), [&] {
    const std::optional<StallReport> stall_report = core_.stall_report(iterator);
    return stall_report && (pool_ || stall_report->seen.doing == Activity::Doing::kThisTask);
  });
  return core_.stall_report(iterator);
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

// One bad peer of a shared pool does not stop the others, so there the core deals with faults.
void Client::handle(Event event) {
  if (auto* const received = std::get_if<Received>(&event); received != nullptr && pool_) {
    for (const Attachment& memory : attachments_of(received->message))
      sys::as_segment(memory)->map_and_close();
  } else if (const auto* loss = std::get_if<LinkDown>(&event);
             loss != nullptr && loss->faulted && pool_) {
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

std::unique_ptr<runtime::AttachmentReceiver> Client::receiver_for(const Message& message,
                                                                  std::uint64_t bytes) {
  const auto* result = std::get_if<Result>(&message);
  if (result == nullptr) return nullptr;
  std::unique_lock lock(mutex_);
  const auto found = receiver_factories_.find(result->key.job);
  if (found == receiver_factories_.end()) return std::make_unique<Discard>();
  const runtime::ReceiverFactory make_receiver = found->second;
  lock.unlock();
  return make_receiver(message, bytes);
}

void Client::report(const std::string& message, bool is_fault) {
  const std::scoped_lock lock(mutex_);
  if (is_fault) {
    last_fault_ = "the loader's pool is not working: " + message;
    ++faults_;
    changed_.notify_all();
  } else if (notices_.size() < kMaxNotices) {
    notices_.push_back(message);
  }
}

}  // namespace feedline::client
