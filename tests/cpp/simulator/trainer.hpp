#pragma once

#include <deque>

#include "tests/cpp/simulator/fabric.hpp"
#include "trainer_client/core/client_core.hpp"

namespace feedline::simulator {

// A client core and a user who takes, keeps and abandons batches at random, checking each one.
class Trainer : public Node {
 public:
  static constexpr std::size_t kMaxKeptBatches = 6;
  static constexpr std::uint32_t kMaxExecutors = 3;

  Trainer(std::string name, protocol::Random& random, protocol::Effects& out);

  protocol::Effects handle(protocol::Event event, protocol::Time now) override;

  // One thing that a user might do. While `restless`, that includes breaking off and closing.
  protocol::Effects act(bool restless);
  protocol::Effects close();

  // The fewest batches that any of its iterators has given since the last call.
  std::uint64_t least_progress() const;
  void reset_progress();

  std::uint64_t failed_batches = 0;

 private:
  struct Reader {
    protocol::JobId job = 0;
    client::IteratorId iterator = 0;
    client::Order order;
    client::Position next;
    std::uint64_t prefetch_bytes = 0;
    std::uint64_t taken = 0;
  };

  struct Kept {
    client::Delivery delivery;
    std::uint64_t content = 0;
  };

  void open(Reader& reader, protocol::Effects& out);
  void restart(Reader& reader, protocol::Effects& out);
  void take(Reader& reader, protocol::Effects& out);
  void drop_oldest(protocol::Effects& out);
  void check() const;

  protocol::Random& random_;
  client::ClientCore core_;
  std::vector<Reader> readers_;
  std::deque<Kept> kept_;
};

}  // namespace feedline::simulator
