#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "tests/cpp/simulator/fabric.hpp"

namespace feedline::simulator {

inline constexpr std::uint64_t kBytesPerSample = 100;

// As a job's preamble or definition, this starts a thread in the process that is sent it.
inline constexpr std::string_view kStartsAThread = "threaded";

// In a job's definition, after that: loading it, or the sample whose index follows, ends the whole
// worker.
inline constexpr std::string_view kFatalLoading = " loading is fatal";
inline constexpr std::string_view kFatalSample = " fatal sample ";

std::uint64_t content_of(const protocol::Task& task, std::optional<std::uint64_t> skipped = {});

// A template or an executor. It scribbles on its slot when a task arrives, and finishes the task a
// little later. A lane's task that is not the next that it expects gets a result with no samples.
// Once dismissed, it finishes its task and then exits. A sample that was fatal_steps for ending
// workers is skipped, and one that was fatal_steps for ending executors is an error.
class FakeExecutor : public Node {
 public:
  // `origin` is the template that it is forked from, or null.
  FakeExecutor(Node& worker, std::shared_ptr<int> census, const FakeExecutor* origin,
               std::uint64_t number);

  protocol::Effects handle(protocol::Event event, protocol::Time now) override;
  std::optional<std::uint64_t> progress() const override;
  protocol::Effects finish();  // In a trial, takes one step.

  bool has_doomed_worker() const { return has_doomed_worker_; }
  bool runs_a_lane() const { return first_task_ && first_task_->in_lane; }

 private:
  // What a fork inherits.
  struct Image {
    std::set<std::string> preambles;
    std::optional<protocol::JobId> job;
    std::uint32_t threads = 1;
    std::optional<std::uint64_t> fatal_sample;
  };

  void load(const protocol::OpenJob& job);
  void begin(protocol::Run run);
  bool is_fatal_steps(std::uint64_t index) const;
  protocol::Effects answer();

  std::shared_ptr<int> census_;
  std::uint64_t number_;  // Its results have it as their busy_seconds.
  Image image_;
  protocol::LinkId link_ = protocol::kNoLink;
  std::optional<protocol::Task> first_task_;
  std::uint64_t done_ = 0;
  bool is_dismissed_ = false;
  std::shared_ptr<FakeMemory> input_;
  std::optional<protocol::Run> run_;
  std::size_t place_ = 0;       // Of the sample in hand.
  bool has_announced_ = false;  // That sample.
  bool awaits_leave_ = false;
  bool has_doomed_worker_ = false;
  std::map<protocol::SlotId, std::shared_ptr<FakeMemory>> slots_;
};

}  // namespace feedline::simulator
