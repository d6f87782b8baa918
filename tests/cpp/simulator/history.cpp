#include "tests/cpp/simulator/history.hpp"

#include <fmt/core.h>

#include <array>

namespace feedline::simulator {
namespace {

using namespace protocol;

constexpr std::size_t kKeptLines = 80;

std::string describe(const TaskKey& key) {
  return fmt::format("{}/{}/{}", key.job, key.iterator, key.number);
}

std::string describe(const Message& message) {
  constexpr auto kNames = std::to_array(
      {"Hello",      "Ping",      "Submit",         "Settle",    "WorkerJoined", "WorkerLeft",
       "Offer",      "Withdraw",  "Lease",          "Revoke",    "Finished",     "OpenJob",
       "CloseJob",   "Run",       "Result",         "Release",   "Retire",       "AskMetrics",
       "Metrics",    "Prepare",   "AskThreads",     "Threads",   "Fork",         "CloseLane",
       "Output",     "Inspect",   "Activity",       "Roster",    "Drain",        "Want",
       "Part",       "AskStatus", "Status",         "WantInput", "Input",        "Dismiss",
       "WatchExits", "Exited",    "ExecutorStatus", "Loaded",    "WantTrial",    "AllowTrial",
       "Step",       "EndTrial",  "Proceed",        "GaveUp"});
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

}  // namespace

void History::note(const std::string& line) {
  if (!in_words_) return;
  lines_.push_back(fmt::format("{:8.2f}  {}\n", now.count(), line));
  if (lines_.size() > kKeptLines) lines_.pop_front();
}

void History::note(const std::string& node, LinkId link, const Event& event) {
  const auto* const received = std::get_if<Received>(&event);
  digest =
      derive_seed(derive_seed(digest, link), received != nullptr ? received->message.index() : 99);
  if (!in_words_) return;
  note(fmt::format("{} link {}: {}", node, link % kFirstAcceptedLink,
                   received != nullptr ? describe(received->message) : "down"));
}

std::string History::last_lines() const {
  std::string text;
  for (const std::string& line : lines_) text += line;
  return text;
}

}  // namespace feedline::simulator
