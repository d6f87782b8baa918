#include "tests/cpp/simulator/fabric.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "actors/protocol/codec.hpp"
#include "actors/protocol/overloaded.hpp"

namespace feedline::simulator {
namespace {

using namespace protocol;

constexpr std::size_t kHistoryLines = 80;
constexpr std::size_t kMaxQueuedEvents = 5000;

std::string describe(const TaskKey& key) {
  return fmt::format("{}/{}/{}", key.job, key.iterator, key.number);
}

std::string describe(const Message& message) {
  constexpr auto kNames = std::to_array(
      {"Hello",    "Ping",    "Submit",    "Settle",     "WorkerJoined", "WorkerLeft", "Offer",
       "Withdraw", "Lease",   "Revoke",    "Finished",   "OpenJob",      "CloseJob",   "Run",
       "Result",   "Release", "Retire",    "AskMetrics", "Metrics",      "Prepare",    "AskThreads",
       "Threads",  "Fork",    "CloseLane", "Output",     "Inspect",      "Whereabouts"});
  static_assert(kNames.size() == std::variant_size_v<Message>);
  std::string text = kNames.at(message.index());
  std::visit(
      [&](const auto& body) {
        if constexpr (requires { body.key; }) text.append(" ").append(describe(body.key));
        if constexpr (requires { body.task; }) text.append(" ").append(describe(body.task.key));
        if constexpr (requires { body.slot; }) text += fmt::format(" slot {}", body.slot);
      },
      message);
  return text;
}

Message through_codec(const Message& message) {
  Message copy = decode(encode(message));
  for (const Attachment& attachment : attachments_of(message)) attach(copy, attachment);
  return copy;
}

}  // namespace

void Fabric::handle(Node& node, Event event) { apply(node, node.handle(std::move(event), now_)); }

void Fabric::apply(Node& node, Effects effects) {
  const auto dial = [&](const Dial& request) {
    const auto [lineage, side] = find(node, request.fork_from);
    Node* const origin =
        lineage != nullptr && !lineage->broken ? lineage->ends.at(1 - side).node : nullptr;
    Connection& connection = *connections_.emplace_back(std::make_unique<Connection>());
    connection.unborn = request.fork_from != kNoLink && origin == nullptr;
    Node* const peer = connection.unborn ? nullptr : resolve_(node, request.endpoint, origin);
    connection.ends = {End{&node, request.link},
                       End{peer, peer != nullptr ? peer->next_accepted++ : 0}};
    if (peer == nullptr) sever(connection);
  };
  const auto send = [&](Send& request) {
    const auto [connection, side] = find(node, request.link);
    if (connection == nullptr || connection->broken) return;
    End& peer = connection->ends.at(1 - side);
    peer.inbox.emplace_back(Received{peer.link, through_codec(request.message)});
    require(peer.inbox.size() <= kMaxQueuedEvents, "a link's queue stays bounded");
  };
  const auto close = [&](const Close& request) {
    const auto [connection, side] = find(node, request.link);
    if (connection == nullptr) return;
    connection->ends.at(side) = {};
    sever(*connection);
  };
  for (Effect& effect : effects) std::visit(Overloaded{dial, send, close}, effect);
}

bool Fabric::step() {
  std::erase_if(connections_, [](const auto& connection) {
    return connection->ends[0].node == nullptr && connection->ends[1].node == nullptr;
  });
  std::vector<End*> ready;
  for (const auto& connection : connections_) {
    for (End& end : connection->ends) {
      if (end.node != nullptr && !end.inbox.empty() &&
          end.node->paused_ticks + end.delayed_ticks == 0) {
        ready.push_back(&end);
      }
    }
  }
  if (ready.empty()) return false;

  End& end = *ready[random_.below(ready.size())];
  Node& node = *end.node;
  Event event = std::move(end.inbox.front());
  end.inbox.pop_front();
  const auto* const received = std::get_if<Received>(&event);
  note(fmt::format("{} link {}: {}", node.name, end.link % kFirstAcceptedLink,
                   received != nullptr ? describe(received->message) : "down"));
  if (received == nullptr) end = {};
  handle(node, std::move(event));
  return true;
}

void Fabric::break_a_link() {
  if (connections_.empty()) return;
  note("FAULT: a link breaks");
  sever(*connections_[random_.below(connections_.size())]);
}

void Fabric::delay_a_link(int ticks) {
  if (connections_.empty()) return;
  note(fmt::format("FAULT: a link stalls for {} ticks", ticks));
  connections_[random_.below(connections_.size())]->ends.at(random_.below(2)).delayed_ticks = ticks;
}

void Fabric::disconnect(const Node& node) {
  for (const auto& connection : connections_) {
    for (End& end : connection->ends) {
      if (end.node != &node) continue;
      sever(*connection);
      end = {};
    }
  }
}

bool Fabric::is_connected(const Node& node) const {
  return std::ranges::any_of(connections_, [&](const auto& connection) {
    return connection->ends[0].node == &node || connection->ends[1].node == &node;
  });
}

void Fabric::advance_clock() {
  now_ += kTickPeriod;
  for (const auto& connection : connections_) {
    for (End& end : connection->ends) end.delayed_ticks = std::max(end.delayed_ticks - 1, 0);
  }
}

void Fabric::end_delays() {
  for (const auto& connection : connections_) {
    for (End& end : connection->ends) end.delayed_ticks = 0;
  }
}

void Fabric::note(const std::string& line) {
  digest = derive_seed(digest, std::hash<std::string>()(line));
  history_.push_back(fmt::format("{:8.2f}  {}\n", now_.count(), line));
  if (history_.size() > kHistoryLines) history_.pop_front();
}

std::string Fabric::history() const {
  std::string text;
  for (const std::string& line : history_) text += line;
  return text;
}

void Fabric::sever(Connection& connection) {
  if (std::exchange(connection.broken, true)) return;
  for (int side = 0; side < 2; ++side) {
    End& end = connection.ends.at(side);
    const Node* const peer = connection.ends.at(1 - side).node;
    end.inbox.resize(random_.below(end.inbox.size() + 1));
    end.inbox.emplace_back(LinkDown{.link = end.link,
                                    .reason = "was killed",
                                    .sample = peer != nullptr ? peer->progress() : std::nullopt,
                                    .unborn = connection.unborn});
  }
}

std::pair<Fabric::Connection*, int> Fabric::find(const Node& node, LinkId link) {
  for (const auto& connection : connections_) {
    for (int side = 0; side < 2; ++side) {
      const End& end = connection->ends.at(side);
      if (end.node == &node && end.link == link) return {connection.get(), side};
    }
  }
  return {nullptr, 0};
}

}  // namespace feedline::simulator
