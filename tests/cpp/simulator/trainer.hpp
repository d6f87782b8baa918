#pragma once

#include <deque>
#include <set>

#include "tests/cpp/simulator/fabric.hpp"
#include "trainer_client/core/client_core.hpp"

namespace feedline::simulator {

// What trainers have been given.
struct Tally {
  Tally& operator+=(const Tally& other) {
    samples += other.samples;
    skipped += other.skipped;
    fatal_loadings += other.fatal_loadings;
    return *this;
  }

  std::uint64_t samples = 0;
  std::uint64_t skipped = 0;         // All of them fatal.
  std::uint64_t fatal_loadings = 0;  // Jobs that failed for that.
};

// A client core and a user who takes, keeps and abandons batches at random, checking each one.
class Trainer : public Node {
 public:
  static constexpr std::size_t kMaxKeptBatches = 6;
  static constexpr std::uint32_t kMaxExecutors = 3;

  // `fatal_rate` is the share of its jobs that have a sample, or a loading, which ends workers.
  Trainer(std::string name, protocol::Random& random, bool is_shared, double fatal_rate,
          protocol::Effects& out);

  protocol::Effects handle(protocol::Event event, protocol::Time now) override;

  // One thing that a user might do. While `restless`, that includes breaking off and closing.
  protocol::Effects act(bool restless);
  protocol::Effects close();

  long lanes() const;
  bool awaits_executors() const;

  // Gives one of its jobs a fatal sample, unless one has.
  protocol::Effects poison();

  // The fewest batches in a row that any of its iterators has given since reset_progress(). Where
  // workers keep dying, lanes may be lost between them, and only batches from a fatal sample's on
  // count.
  std::uint64_t least_progress() const;
  void reset_progress();

  bool is_resting = false;  // It takes no batches.
  std::uint64_t failed_batches = 0;
  Tally tally;

 private:
  enum class Kind : std::uint8_t { kNative, kPython, kLane };

  enum class Flaw : std::uint8_t { kNone, kFatalSample, kFatalLoading };

  struct Reader {
    Kind kind = Kind::kNative;
    protocol::JobId job = 0;
    client::IteratorId iterator = 0;
    client::IndexSequence order;
    client::Position next;
    client::Position unsupplied;
    std::uint64_t prefetch_bytes = 0;
    std::uint64_t run = 0;  // Batches taken in a row, with no lane lost.
    std::uint64_t longest_run = 0;
    std::set<std::uint64_t> empty_results = {};  // The numbers of tasks that gave no bytes.
    std::set<double> openers = {};  // The executors that have run a lane from its first task.
    std::uint64_t taken = 0;
    Flaw flaw = Flaw::kNone;
    std::optional<std::uint64_t> fatal_sample = {};
    bool has_met_flaw = false;  // Since reset_progress().
    double executor = 0;        // The one that made a lane's first batch.
  };

  struct Kept {
    client::Delivery delivery;
    std::uint64_t content = 0;
  };

  Flaw draw_flaw();
  void open(Reader& reader, Flaw flaw, protocol::Effects& out);
  void restart(Reader& reader, protocol::Effects& out);
  void supply(Reader& reader, protocol::Effects& out);
  void take(Reader& reader, protocol::Effects& out);
  void drop_oldest(protocol::Effects& out);
  void check() const;

  protocol::Random& random_;
  bool is_shared_;
  double fatal_rate_;
  client::ClientCore core_;
  std::vector<Reader> readers_;
  std::deque<Kept> kept_;
};

}  // namespace feedline::simulator
