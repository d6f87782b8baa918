#pragma once

#include <functional>
#include <optional>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/runtime/zmq_wires.hpp"

namespace feedline::worker {

// Where a shared pool's worker listens, and the address that it gives out.
//
// By default both are its address on the route to the broker. Where that is loopback, the broker is
// on this host, and the worker listens as the broker does: on loopback alone, or on every address.
// It then gives out the wildcard, which trainers take to mean the broker's host.
class Listening {
 public:
  using Listen = std::function<runtime::TcpListener(const sys::TcpAddress&)>;

  // The flags' values, either of which may be empty. Throws std::invalid_argument, or
  // std::runtime_error if the name to listen on is unknown.
  Listening(const std::string& listen, const std::string& advertise);

  // Fills in what the flags leave open from the route to the broker. Throws std::runtime_error
  // while there is none, or the broker's name is unknown.
  void complete(const sys::TcpAddress& broker);

  // Listens for as long as the result lives.
  [[nodiscard]] runtime::EventLoop::Registration open(Listen listen);

  // Listens anew if a broker on this host has come to listen otherwise, and says whether it did.
  bool follow_broker();

  const sys::TcpAddress& own() const { return listener_.address; }
  sys::TcpAddress advertised() const;

 private:
  // Where a worker should listen beside the broker on this host. Nothing while that is down.
  std::optional<std::string> host_beside_broker() const;

  sys::TcpAddress wanted_;      // By --listen, or else by default. Numeric.
  sys::TcpAddress advertised_;  // As far as the flags say.
  sys::TcpAddress broker_;      // Numeric.
  std::string route_host_;      // This host's address on the way there.
  bool follows_broker_ = false;
  Listen listen_;
  runtime::TcpListener listener_;
};

// Passes events to a worker's core. Whenever that dials the broker, this settles where the worker
// listens, and puts the address in its greeting.
class Advertiser : public protocol::Core {
 public:
  Advertiser(protocol::Core& core, Listening& listening, std::string broker)
      : core_(core), listening_(listening), broker_(std::move(broker)) {}

  protocol::Effects handle(protocol::Event event, protocol::Time now) override;
  std::string unready_reason() const override { return core_.unready_reason(); }

 private:
  protocol::Core& core_;
  Listening& listening_;
  std::string broker_;
  protocol::LinkId unanswered_ = protocol::kNoLink;  // The latest link to the broker, until it is.
};

}  // namespace feedline::worker
