#pragma once

#include <deque>
#include <set>

#include "tests/cpp/simulator/fabric.hpp"
#include "trainer_client/core/client_core.hpp"

namespace feedline::simulator {

// A client core and a user who takes, keeps and abandons batches at random, checking each one.
class Trainer : public Node {
 public:
  static constexpr std::size_t kMaxKeptBatches = 6;
  static constexpr std::uint32_t kMaxExecutors = 3;

  Trainer(std::string name, protocol::Random& random, bool is_shared, protocol::Effects& out);

  protocol::Effects handle(protocol::Event event, protocol::Time now) override;

  // One thing that a user might do. While `restless`, that includes breaking off and closing.
  protocol::Effects act(bool restless);
  protocol::Effects close();

  long lanes() const;
  bool awaits_executors() const;

  // The fewest batches in a row that any of its iterators has given since reset_progress().
  std::uint64_t least_progress() const;
  void reset_progress();

  std::uint64_t failed_batches = 0;

 private:
  enum class Kind : std::uint8_t { kNative, kPython, kLane };

  struct Reader {
    Kind kind = Kind::kNative;
    protocol::JobId job = 0;
    client::IteratorId iterator = 0;
    client::Order order;
    client::Position next;
    client::Position unsupplied;
    std::uint64_t prefetch_bytes = 0;
    std::uint64_t run = 0;  // Batches taken in a row, with no lane lost.
    std::uint64_t longest_run = 0;
    std::set<std::uint64_t> empty_results = {};  // The numbers of tasks that gave no bytes.
    std::set<double> openers = {};  // The executors that have run a lane from its first task.
    std::uint64_t taken = 0;
    double executor = 0;  // The one that made a lane's first batch.
  };

  struct Kept {
    client::Delivery delivery;
    std::uint64_t content = 0;
  };

  void open(Reader& reader, protocol::Effects& out);
  void restart(Reader& reader, protocol::Effects& out);
  void supply(Reader& reader, protocol::Effects& out);
  void take(Reader& reader, protocol::Effects& out);
  void drop_oldest(protocol::Effects& out);
  void check() const;

  protocol::Random& random_;
  bool is_shared_;
  client::ClientCore core_;
  std::vector<Reader> readers_;
  std::deque<Kept> kept_;
};

}  // namespace feedline::simulator
