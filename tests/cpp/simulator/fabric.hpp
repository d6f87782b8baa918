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
#include "tests/cpp/simulator/history.hpp"

namespace feedline::simulator {

// A broken guarantee.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* claim) {
  if (!holds) throw Violation(claim);
}

// A slot or a job's part, whose content is one number that stands for its bytes.
struct FakeMemory : protocol::Memory {
  FakeMemory(std::uint64_t size, std::shared_ptr<int> tally, std::uint64_t number = 0)
      : bytes(size), census(std::move(tally)), content(number) {}

  std::uint64_t bytes;
  std::shared_ptr<int> census;  // Its use count is the number of slots alive, plus one.
  std::uint64_t content;
};

struct End;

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
  int cut_off_ticks = 0;    // Its host is partitioned from all others.
  bool is_outside = false;  // It can reach only the broker.
  bool has_exited = false;
  protocol::LinkId next_accepted = protocol::kFirstAcceptedLink;
  std::map<protocol::LinkId, End*> ends;
};

struct Connection;

struct End {
  Connection* connection = nullptr;
  Node* node = nullptr;  // Null once this side has closed, died or heard of the break.
  protocol::LinkId link = protocol::kNoLink;
  std::deque<protocol::Event> inbox = {};
  int delayed_ticks = 0;
  int silent_ticks = 0;
  bool has_heard = false;
  bool is_listed = false;  // Among those that may have an event to deliver.
};

// Where a dial leads.
struct Route {
  Node* peer = nullptr;
  bool is_between_hosts = false;
  bool is_blocked = false;  // Nothing ever passes, as through a firewall.
  Node* relay = nullptr;
};

struct Connection {
  End& other(const End& end) { return ends.at(&end == ends.data() ? 1 : 0); }

  std::array<End, 2> ends;
  Route route;
  bool broken = false;
  bool fork_failed = false;  // A fork was asked of a template that had gone.
};

// The links between nodes, as events.hpp describes them and no kinder: each direction is a queue
// that advances only when step() picks it, and every message passes through the real codec.
class Fabric {
 public:
  // `origin` is the template that is to be forked.
  using Resolver = std::function<Route(Node& dialer, const std::string& endpoint, Node* origin)>;

  Fabric(protocol::Random& random, History& history, Resolver resolve)
      : random_(random), history_(history), resolve_(std::move(resolve)) {}

  void handle(Node& node, protocol::Event event);
  void apply(Node& node, protocol::Effects effects);

  // Delivers one event. False if none can be.
  bool step();

  // Each side hears of it in its own time, after some of what was in flight.
  void break_a_link();

  // Holds one direction of a link still for some ticks, as lost packets do.
  void delay_a_link(int ticks);

  void disconnect(Node& node);  // It has died.
  void advance_clock();
  void end_delays();

  std::uint64_t delivered() const { return delivered_; }

 private:
  void dial(Node& node, const protocol::Dial& request);
  void send(Node& node, const protocol::Send& request);
  void post(End& end, protocol::Event event);
  void sever(Connection& connection);
  void unplug(End& end);
  void list_waiting();

  protocol::Random& random_;
  History& history_;
  Resolver resolve_;
  std::vector<std::unique_ptr<Connection>> connections_;
  std::vector<End*> listed_;
  protocol::Time now_{};
  std::uint64_t delivered_ = 0;
};

}  // namespace feedline::simulator
