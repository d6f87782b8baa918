#include "actors/runtime/network.hpp"

#include <stdexcept>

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
                   [&](const Close& request) { close(request); },
                   [&](const Notice& notice) { owner_.on_notice(notice); },
                   [&](const Exit& exit) { owner_.on_exit(exit); },
               },
               effect);
  }
}

void Network::dial(const Dial& dial) {
  add(dial.link, nullptr);
  try {
    const auto transport = transports_.find(dial.endpoint.substr(0, dial.endpoint.find("://") + 3));
    if (transport == transports_.end())
      throw std::runtime_error("its address is of an unknown kind");
    add(dial.link, transport->second(dial));
  } catch (const std::exception& error) {
    lose({dial.link, error.what(), true});
  }
}

void Network::close(const Close& close) {
  const auto link = links_.extract(close.link);
  if (link && !close.refusal.empty()) link.mapped()->refuse(close.refusal);
}

// NOLINTNEXTLINE(readability-make-member-function-const): the owner changes the links.
void Network::deliver(LinkId id, Message message) {
  if (is_open(id)) owner_.on_event(Received{id, std::move(message)});
}

void Network::lose(LinkDown loss) {
  if (links_.erase(loss.link) == 0) return;
  loop_.post([this, loss = std::move(loss)] { owner_.on_event(loss); });
}

void Network::guard(LinkId id, const std::function<void(Link&)>& work) {
  const auto found = links_.find(id);
  if (found == links_.end()) return;
  const std::shared_ptr<Link> alive = found->second;
  try {
    work(*alive);
  } catch (const std::exception& error) {
    alive->refuse(error.what());
    lose({id, error.what(), true});
  }
}

}  // namespace feedline::runtime
