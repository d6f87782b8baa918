#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "actors/protocol/events.hpp"
#include "actors/runtime/event_loop.hpp"

namespace feedline::runtime {

// One end of a link, over some transport. Destroying it closes the link.
class Link {
 public:
  virtual ~Link() = default;

  // An exception from here breaks the link.
  virtual void send(protocol::Message message) = 0;

  // Tells the peer why it is about to lose the link, if the transport can.
  virtual void refuse(std::string_view /*reason*/) {}
};

// Carries out a core's effects and feeds it events. It is used on the loop's thread alone, and
// never calls the core from inside apply().
class Network {
 public:
  using Dialer = std::function<std::shared_ptr<Link>(const protocol::Dial&)>;

  // What the network's owner hears: events, and the effects that are not about links.
  struct Owner {
    std::function<void(protocol::Event)> on_event;
    std::function<void(const protocol::Notice&)> on_notice = [](const protocol::Notice&) {};
    std::function<void(const protocol::Exit&)> on_exit = [](const protocol::Exit&) {};
  };

  Network(EventLoop& loop, Owner owner) : loop_(loop), owner_(std::move(owner)) {}

  // `scheme` is an endpoint's beginning, such as "ipc://".
  void add_transport(std::string_view scheme, Dialer dialer);

  void apply(protocol::Effects effects);

  // The rest is for transports. Links that have been closed or lost are ignored.
  EventLoop& loop() { return loop_; }
  protocol::LinkId next_accepted_id() { return next_accepted_++; }
  void add(protocol::LinkId id, std::shared_ptr<Link> link) { links_[id] = std::move(link); }
  bool is_open(protocol::LinkId id) const { return links_.contains(id); }
  void deliver(protocol::LinkId id, protocol::Message message);
  void lose(protocol::LinkDown loss);

  // Runs `work` for a link, keeping the link alive meanwhile; an exception breaks the link.
  void guard(protocol::LinkId id, const std::function<void(Link&)>& work);

 private:
  void dial(const protocol::Dial& dial);
  void close(const protocol::Close& close);

  EventLoop& loop_;
  Owner owner_;
  std::map<std::string, Dialer, std::less<>> transports_;
  std::map<protocol::LinkId, std::shared_ptr<Link>> links_;
  protocol::LinkId next_accepted_ = protocol::kFirstAcceptedLink;
};

}  // namespace feedline::runtime
