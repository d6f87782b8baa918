#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "trainer_client/staging/feed.hpp"

namespace feedline::client {

// Lets any thread free a feed that a pass still holds. A call in progress frees it as it returns.
class ClosableFeed : public Feed {
 public:
  explicit ClosableFeed(std::shared_ptr<Feed> feed) : feed_(std::move(feed)) {}

  std::optional<Parcel> take(std::chrono::milliseconds timeout, StreamHandle stream) override {
    const std::shared_ptr<Feed> feed = borrow();
    return feed ? feed->take(timeout, stream) : std::nullopt;
  }

  std::optional<Holdup> inspect() override {
    const std::shared_ptr<Feed> feed = borrow();
    return feed ? feed->inspect() : std::nullopt;
  }

  void close() {
    std::shared_ptr<Feed> feed;  // Freed once the lock is released.
    const std::scoped_lock lock(mutex_);
    feed.swap(feed_);
  }

 private:
  std::shared_ptr<Feed> borrow() {
    const std::scoped_lock lock(mutex_);
    return feed_;
  }

  std::mutex mutex_;
  std::shared_ptr<Feed> feed_;
};

}  // namespace feedline::client
