#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "actors/protocol/events.hpp"

namespace feedline::simulator {

// A broken guarantee.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const std::string& claim) {
  if (!holds) throw Violation(claim);
}

// A simulated process.
class Node {
 public:
  explicit Node(std::string node_name) : name(std::move(node_name)) {}
  virtual ~Node() = default;

  virtual protocol::Effects handle(protocol::Event event, protocol::Time now) = 0;

  // For an executor: the sample that it is working on.
  virtual std::optional<std::uint64_t> progress() const { return std::nullopt; }

  std::string name;
  Node* parent = nullptr;  // An executor's worker.
  int paused_ticks = 0;
  protocol::LinkId next_accepted = protocol::kFirstAcceptedLink;
};

// The links between nodes, as events.hpp describes them and no kinder: each direction is a queue
// that advances only when step() picks it, and every message passes through the real codec.
class Fabric {
 public:
  // Gives the node behind an endpoint, or null. `origin` is the template that is to be forked.
  using Resolver = std::function<Node*(Node& dialer, const std::string& endpoint, Node* origin)>;

  Fabric(protocol::Random& random, Resolver resolve)
      : random_(random), resolve_(std::move(resolve)) {}

  void handle(Node& node, protocol::Event event);
  void apply(Node& node, protocol::Effects effects);

  // Delivers one event. False if none can be.
  bool step();

  // Each side hears of it in its own time, after some of what was in flight.
  void break_a_link();

  // Holds one direction of a link still for some ticks, so that its messages arrive stale.
  void delay_a_link(int ticks);

  void disconnect(const Node& node);  // It has died.
  bool is_connected(const Node& node) const;
  void advance_clock();
  void end_delays();

  void note(const std::string& line);
  std::string history() const;

  std::uint64_t digest = 0;  // Of everything noted.

 private:
  struct End {
    Node* node = nullptr;  // Null once this side has closed, died or heard of the break.
    protocol::LinkId link = protocol::kNoLink;
    std::deque<protocol::Event> inbox = {};
    int delayed_ticks = 0;
  };

  struct Connection {
    std::array<End, 2> ends;
    bool broken = false;
    bool unborn = false;  // A fork was asked of a template that had gone.
  };

  void sever(Connection& connection);
  std::pair<Connection*, int> find(const Node& node, protocol::LinkId link);

  protocol::Random& random_;
  Resolver resolve_;
  std::vector<std::unique_ptr<Connection>> connections_;
  protocol::Time now_{};
  std::deque<std::string> history_;
};

}  // namespace feedline::simulator
