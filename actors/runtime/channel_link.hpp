#pragma once

#include "actors/runtime/network.hpp"
#include "actors/system/channel.hpp"

// Links over Unix sockets, which unlike ZeroMQ's can carry attachments.
namespace feedline::runtime {

inline constexpr std::string_view kUnixScheme = "unix://";

class ChannelLink : public Link {
 public:
  ChannelLink(Network& network, protocol::LinkId id, sys::Descriptor socket);

  void send(protocol::Message message) override;

 protected:
  Network& network() const { return network_; }
  protocol::LinkId id() const { return id_; }

  // Delivers what has arrived.
  void read();

  virtual void on_message(protocol::Message message);

  // The peer has closed its end, and all that it sent has been delivered.
  virtual void on_end();

 private:
  void write();

  Network& network_;
  protocol::LinkId id_;
  sys::Channel channel_;
  EventLoop::Registration reading_;
  EventLoop::Registration writing_;  // Only while the socket is full.
};

// Lets the core dial "unix://@name".
void add_unix_transport(Network& network);

// Accepts links for as long as the result lives.
[[nodiscard]] EventLoop::Registration accept_unix_links(Network& network, int listener);

}  // namespace feedline::runtime
