#include "actors/runtime/network.hpp"

#include "actors/protocol/overloaded.hpp"

namespace feedline::runtime {

using namespace protocol;

void Network::add_transport(std::string_view scheme, Dialer dialer) {
  transports_.emplace(scheme, std::move(dialer));
}

void Network::apply(Effects effects) {
  for (Effect& effect : effects) {
    std::visit(Overloaded{
                   [&](const Dial& request) { dial(request); },
                   [&](Send& send) {
                     guard(send.link, [&](Link& link) { link.send(std::move(send.message)); });
                   },
                   [&](const Close& close) { links_.erase(close.link); },
               },
               effect);
  }
}

void Network::dial(const Dial& dial) {
  add(dial.link, nullptr);
  try {
    const std::string scheme = dial.endpoint.substr(0, dial.endpoint.find("://") + 3);
    add(dial.link, transports_.at(scheme)(dial));
  } catch (const std::exception& error) {
    lose({dial.link, error.what(), true});
  }
}

void Network::deliver(LinkId id, Message message) {
  if (is_open(id)) on_event_(Received{id, std::move(message)});
}

void Network::lose(LinkDown loss) {
  if (links_.erase(loss.link) == 0) return;
  loop_.post([this, loss = std::move(loss)] { on_event_(loss); });
}

void Network::guard(LinkId id, const std::function<void(Link&)>& work) {
  const auto found = links_.find(id);
  if (found == links_.end()) return;
  const std::shared_ptr<Link> alive = found->second;
  try {
    work(*alive);
  } catch (const std::exception& error) {
    lose({id, error.what(), true});
  }
}

}  // namespace feedline::runtime
