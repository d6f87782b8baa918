#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "actors/runtime/zmq_wires.hpp"

namespace feedline::broker {

// Passes frames, unread, between a worker and a trainer that cannot dial it. Their own grants bound
// what is held here, and when either wire breaks so does the other.
class Relay {
 public:
  Relay(runtime::EventLoop& loop, const runtime::PoolKey& key)
      : dial_(runtime::make_wire_dialler(loop, key)) {}

  void connect(const std::shared_ptr<runtime::Wire>& trainer, const std::string& worker_endpoint);

  protocol::MetricValue reading() const;

 private:
  using Pair = std::pair<std::shared_ptr<runtime::Wire>, std::shared_ptr<runtime::Wire>>;

  void pass(std::uint64_t id, runtime::Wire& from, runtime::Wire& to);

  runtime::WireDialler dial_;
  std::map<std::uint64_t, Pair> pairs_;
  std::uint64_t last_id_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace feedline::broker
