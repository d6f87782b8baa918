#pragma once

#include <memory>
#include <mutex>

#include "pipeline/batch/image_source.hpp"
#include "trainer_client/monitoring/monitor.hpp"
#include "trainer_client/pool/client.hpp"
#include "trainer_client/pool/feed.hpp"
#include "trainer_client/settings/settings.hpp"

namespace feedline::client {

// One iterator's results from the pool, in their slots.
class PoolFeed : public Feed {
 public:
  PoolFeed(const std::shared_ptr<Client>& client, IteratorId iterator)
      : client_(client), iterator_(iterator) {}
  PoolFeed(const PoolFeed&) = delete;
  PoolFeed& operator=(const PoolFeed&) = delete;
  ~PoolFeed() override;

  void supply(protocol::Task task) override;
  IteratorId iterator() const { return iterator_; }
  std::optional<TaskResult> take(std::chrono::milliseconds timeout) override;
  std::optional<StallReport> inspect() override;

 private:
  std::weak_ptr<Client> client_;  // A forgotten iterator must not keep the pool running.
  IteratorId iterator_;
};

// A job that is open on a pool. A private one runs while any job is. Any thread may call it.
class PoolJob {
 public:
  // Fills in the parts of `request` that come from the settings. With `is_for_device`, arrays that
  // travel as levels stay so, and otherwise they get their values as they arrive.
  PoolJob(JobRequest request, const Settings& settings, std::shared_ptr<Monitor> monitor,
          bool is_for_device);
  ~PoolJob() { close(); }

  // False in a forked child, which must open a job of its own.
  bool is_ours() const { return owner_process_.is_current(); }

  // As ClientCore's. They throw Error once the job is closed.
  std::shared_ptr<PoolFeed> start(const IndexSequence& order, Position position) const;
  std::shared_ptr<PoolFeed> start_supplied(std::uint32_t lanes) const;
  JobOutput take_output() const;
  QueueDepths depths() const;

  // As Client's. A closed job has no executors.
  void watch_exits(bool dismisses_all) const;
  bool exit_within(std::chrono::milliseconds timeout) const;
  std::map<std::uint64_t, IteratorId> processes() const;

  void close();

 private:
  std::shared_ptr<Client> client() const;
  std::shared_ptr<Client> client_if_open() const;

  sys::OwnerProcess owner_process_;
  protocol::JobId id_;
  std::shared_ptr<Monitor> monitor_;
  mutable std::mutex mutex_;
  std::shared_ptr<Client> client_;
};

// For native executors.
JobRequest native_request(pipeline::ImageSource source, const Settings& settings,
                          bool is_for_device);

// Arrays of up to this many bytes are to be copied out of the result's slot, so that a kept label
// does not hold a whole batch, nor a small batch a large slot. Once the user keeps thousands of
// batches, that is all arrays.
std::uint64_t copy_out_limit(const TaskResult& result);

}  // namespace feedline::client
