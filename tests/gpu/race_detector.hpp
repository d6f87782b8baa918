#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace feedline::simulated_cuda {

// Finds two uses of one piece of memory, at least one a write, that nothing orders: no stream, no
// event and no wait of the host's. It is told of work as that is queued, so a race is found however
// the work then happens to run. The host counts as one thread. Its caller does the locking.
class RaceDetector {
 public:
  using StreamId = std::uint64_t;
  using Clock = std::map<StreamId, std::uint64_t>;  // How much of each stream's work lies behind.

  struct Use {
    const void* memory;
    std::size_t bytes;
    bool writes;
  };

  void queue(StreamId stream, const char* work, std::initializer_list<Use> uses);
  void use_on_host(const char* work, const Use& use);

  Clock record(StreamId stream);
  void make_wait(StreamId stream, const Clock& event);
  void note_happened(const Clock& event);  // The host has waited for it, or has seen it happen.

  // One line for each kind of race since the last call.
  std::string take_races();

 private:
  struct Pending {
    Use use;
    const char* work;
    StreamId stream;
    std::uint64_t number;
  };

  void check(const Clock& behind, const char* work, const Use& use);

  std::map<StreamId, Clock> streams_;
  std::vector<Pending> pending_;  // Those that the host does not know to have ended.
  std::set<std::string> races_;
};

}  // namespace feedline::simulated_cuda
