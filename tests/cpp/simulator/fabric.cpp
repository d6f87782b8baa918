#include "tests/cpp/simulator/fabric.hpp"

#include <algorithm>
#include <utility>

#include "actors/protocol/codec.hpp"
#include "actors/protocol/framing.hpp"
#include "actors/protocol/overloaded.hpp"

namespace feedline::simulator {
namespace {

using namespace protocol;

constexpr std::size_t kMaxQueuedEvents = 5000;

Message through_codec(const Message& message) {
  Message copy = decode(encode(message));
  for (const Attachment& attachment : attachments_of(message)) attach(copy, attachment);
  return copy;
}

// Between hosts an attachment is a copy, made as late as it can be.
void copy_cargo(Message& message) {
  std::visit(
      [](auto& body) {
        if constexpr (requires { body.attachment; }) {
          if (const auto memory = std::static_pointer_cast<FakeMemory>(body.attachment)) {
            body.attachment = std::make_shared<FakeMemory>(memory->bytes, nullptr, memory->content);
          }
        }
      },
      message);
}

bool is_cut(const Connection& connection) {
  const Route& route = connection.route;
  if (!route.is_between_hosts || connection.broken) return false;
  const auto is_away = [](const Node* node) { return node != nullptr && node->cut_off_ticks > 0; };
  return route.is_blocked || is_away(connection.ends[0].node) || is_away(connection.ends[1].node) ||
         is_away(route.relay) || (route.relay != nullptr && route.relay->paused_ticks > 0);
}

bool can_deliver(const End& end) {
  return end.node != nullptr && !end.inbox.empty() &&
         end.node->paused_ticks + end.delayed_ticks == 0 && !is_cut(*end.connection);
}

}  // namespace

void Fabric::handle(Node& node, Event event) {
  if (!node.has_exited) apply(node, node.handle(std::move(event), now_));
}

void Fabric::apply(Node& node, Effects effects) {
  const auto close = [&](const Close& request) {
    require(request.refusal.empty(), "no correct peer is refused");
    if (const auto end = node.ends.find(request.link); end != node.ends.end()) unplug(*end->second);
  };
  const auto exit = [&](const Exit& request) {
    require(request.error.empty(), "no program gives up");
    node.has_exited = true;
  };
  for (Effect& effect : effects) {
    std::visit(Overloaded{[&](const Dial& request) { dial(node, request); },
                          [&](const Send& request) { send(node, request); }, close, exit,
                          [](const Notice&) {}},
               effect);
  }
}

void Fabric::dial(Node& node, const Dial& request) {
  Node* origin = nullptr;
  if (const auto end = node.ends.find(request.fork_from); end != node.ends.end()) {
    Connection& lineage = *end->second->connection;
    if (!lineage.broken) origin = lineage.other(*end->second).node;
  }
  Connection& connection = *connections_.emplace_back(std::make_unique<Connection>());
  connection.fork_failed = request.fork_from != kNoLink && origin == nullptr;
  if (!connection.fork_failed) connection.route = resolve_(node, request.endpoint, origin);
  Node* const peer = connection.route.peer;
  connection.ends = {End{&connection, &node, request.link},
                     End{&connection, peer, peer != nullptr ? peer->next_accepted++ : 0}};
  for (End& end : connection.ends) {
    if (end.node != nullptr) end.node->ends[end.link] = &end;
  }
  if (peer == nullptr) sever(connection);
}

void Fabric::send(Node& node, const Send& request) {
  const auto end = node.ends.find(request.link);
  if (end == node.ends.end() || end->second->connection->broken) return;
  Connection& connection = *end->second->connection;
  require(!connection.route.is_between_hosts || attachments_of(request.message).size() ==
                                                    (frame::bulk_bytes(request.message) ? 1U : 0U),
          "only bulk is attached between hosts");
  End& peer = connection.other(*end->second);
  post(peer, Received{peer.link, through_codec(request.message)});
  require(peer.inbox.size() <= kMaxQueuedEvents, "a link's queue stays bounded");
}

void Fabric::post(End& end, Event event) {
  end.inbox.push_back(std::move(event));
  if (!std::exchange(end.is_listed, true)) listed_.push_back(&end);
}

bool Fabric::step() {
  while (!listed_.empty()) {
    End*& chosen = listed_[random_.below(listed_.size())];
    End& end = *chosen;
    if (!can_deliver(end)) {
      end.is_listed = false;
      chosen = listed_.back();
      listed_.pop_back();
      continue;
    }
    Node& node = *end.node;
    Event event = std::move(end.inbox.front());
    end.inbox.pop_front();
    history_.note(node.name, end.link, event);
    ++delivered_;
    if (auto* const received = std::get_if<Received>(&event)) {
      end.has_heard = true;
      if (end.connection->route.is_between_hosts) copy_cargo(received->message);
    } else {
      unplug(end);
    }
    handle(node, std::move(event));
    return true;
  }
  return false;
}

void Fabric::break_a_link() {
  if (connections_.empty()) return;
  history_.note("FAULT: a link breaks");
  sever(*connections_[random_.below(connections_.size())]);
}

void Fabric::delay_a_link(int ticks) {
  if (connections_.empty()) return;
  history_.note("FAULT: a link stalls for " + std::to_string(ticks) + " ticks");
  connections_[random_.below(connections_.size())]->ends.at(random_.below(2)).delayed_ticks = ticks;
}

void Fabric::disconnect(Node& node) {
  while (!node.ends.empty()) unplug(*node.ends.begin()->second);
  for (const auto& connection : connections_) {
    if (connection->route.relay != &node) continue;
    sever(*connection);
    connection->route.relay = nullptr;
  }
}

// A running end between hosts hears beats, unless something holds them up.
void Fabric::advance_clock() {
  history_.now = now_ += kTickPeriod;
  for (const auto& connection : connections_) {
    for (End& end : connection->ends) {
      end.delayed_ticks = std::max(end.delayed_ticks - 1, 0);
      if (!connection->route.is_between_hosts || connection->broken || end.node->paused_ticks > 0) {
        continue;
      }
      const bool is_silent = end.delayed_ticks > 0 || is_cut(*connection) ||
                             connection->other(end).node->paused_ticks > 0;
      end.silent_ticks = is_silent ? end.silent_ticks + 1 : 0;
      if (end.silent_ticks > (end.has_heard ? kSilenceLimitTicks : kAnswerLimitTicks)) {
        if (is_cut(*connection)) {
          for (End& each : connection->ends) each.inbox.clear();
        }
        sever(*connection);
      }
    }
  }
  list_waiting();
}

void Fabric::end_delays() {
  for (const auto& connection : connections_) {
    for (End& end : connection->ends) end.delayed_ticks = 0;
  }
}

void Fabric::list_waiting() {
  listed_.clear();
  std::erase_if(connections_, [](const auto& connection) {
    return connection->ends[0].node == nullptr && connection->ends[1].node == nullptr;
  });
  for (const auto& connection : connections_) {
    for (End& end : connection->ends) {
      end.is_listed = !end.inbox.empty();
      if (end.is_listed) listed_.push_back(&end);
    }
  }
}

void Fabric::sever(Connection& connection) {
  const bool loses_all = connection.route.is_blocked;
  if (std::exchange(connection.broken, true)) return;
  for (End& end : connection.ends) {
    if (end.node == nullptr) continue;
    const Node* const peer = connection.other(end).node;
    end.inbox.resize(loses_all ? 0 : random_.below(end.inbox.size() + 1));
    post(end, LinkDown{.link = end.link,
                       .reason = "was killed",
                       .sample = peer != nullptr ? peer->progress() : std::nullopt,
                       .fork_failed = connection.fork_failed});
  }
}

void Fabric::unplug(End& end) {
  sever(*end.connection);
  std::exchange(end.node, nullptr)->ends.erase(end.link);
  end.inbox.clear();
}

}  // namespace feedline::simulator
