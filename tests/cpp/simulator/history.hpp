#pragma once

#include <deque>
#include <string>

#include "actors/protocol/events.hpp"

namespace feedline::simulator {

// What has happened in a run. Putting it in words takes longer than running, so that is left to a
// second run of a seed that has failed.
class History {
 public:
  explicit History(bool in_words) : in_words_(in_words) {}

  void note(const std::string& line);
  void note(const std::string& node, protocol::LinkId link, const protocol::Event& event);

  std::string last_lines() const;

  protocol::Time now{};
  std::uint64_t digest = 0;  // Of every event.

 private:
  bool in_words_;
  std::deque<std::string> lines_;
};

}  // namespace feedline::simulator
