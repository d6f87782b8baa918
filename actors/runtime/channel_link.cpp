#include "actors/runtime/channel_link.hpp"

#include "actors/system/unix_socket.hpp"

namespace feedline::runtime {

using protocol::LinkId;
using Ready = EventLoop::Ready;

ChannelLink::ChannelLink(Network& network, LinkId id, sys::Descriptor socket)
    : network_(network),
      id_(id),
      channel_(std::move(socket)),
      reading_(network.loop().watch(channel_.fd(), Ready::kToRead, [this] {
        network_.guard(id_, [this](Link& /*self*/) { read(); });
      })) {}

void ChannelLink::send(protocol::Message message) {
  channel_.queue(message);
  if (!writing_) write();
}

void ChannelLink::on_message(protocol::Message message) {
  network_.deliver(id_, std::move(message));
}

void ChannelLink::on_end() { network_.lose({id_, "the peer closed the connection"}); }

void ChannelLink::read() {
  if (!channel_.fill()) {
    reading_.reset();
    on_end();
    return;
  }
  while (auto message = channel_.pop()) on_message(std::move(*message));
}

void ChannelLink::write() {
  if (channel_.flush()) {
    writing_.reset();
  } else if (!writing_) {
    writing_ = network_.loop().watch(channel_.fd(), Ready::kToWrite, [this] {
      network_.guard(id_, [this](Link& /*self*/) { write(); });
    });
  }
}

void add_unix_transport(Network& network) {
  network.add_transport(kUnixScheme, [&network](const protocol::Dial& dial) {
    return std::make_shared<ChannelLink>(
        network, dial.link, sys::connect_own_user(dial.endpoint.substr(kUnixScheme.size())));
  });
}

EventLoop::Registration accept_unix_links(Network& network, int listener) {
  return network.loop().watch(listener, Ready::kToRead, [&network, listener] {
    if (sys::Descriptor socket = sys::accept_own_user(listener)) {
      const LinkId id = network.next_accepted_id();
      network.add(id, std::make_shared<ChannelLink>(network, id, std::move(socket)));
    }
  });
}

}  // namespace feedline::runtime
