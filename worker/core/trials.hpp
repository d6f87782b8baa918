#pragma once

#include <map>
#include <optional>

#include "worker/core/job_runner.hpp"

namespace feedline::worker {

// The worker's side of trials. It lets all other work end, and then runs one suspect with nothing
// beside it, taking no step until the client has noted it. If this worker dies, the client
// therefore knows exactly what it was doing.
class Trials {
 public:
  using Jobs = std::map<protocol::JobId, JobRunner>;

  // How long other work may keep a suspect waiting, and one step of a suspect all other work. Then
  // it runs as any task does. The time doubles with each further worker that it loses, so a slow
  // killer is caught too.
  static constexpr int kPatienceTicks = 120;
  static constexpr std::uint32_t kMostDoublings = 7;

  // Both must outlive it.
  Trials(Jobs& jobs, const DismissedExecutors& dismissed) : jobs_(&jobs), dismissed_(&dismissed) {}

  // Begins or ends a trial, after any event. A draining worker's end is no one's fault.
  void advance(bool is_draining, protocol::Effects& out);
  void tick(protocol::Effects& out);

  // Whether the job may load, or start its next task.
  bool admits(const JobRunner& job) const;

  void hear(protocol::LinkId executor, const protocol::Step& step, protocol::Effects& out);
  void hear(protocol::LinkId client, const protocol::Proceed& answer, protocol::Effects& out);

 private:
  struct Trial {
    enum class Phase : std::uint8_t { kBeginning, kRunning, kEnding };

    JobRunner::Suspect suspect;
    protocol::LinkId client = protocol::kNoLink;
    Phase phase = Phase::kBeginning;
    int unanswered = 0;
    int ticks = 0;                                 // Since its last step.
    protocol::LinkId waiting = protocol::kNoLink;  // An executor, for permission to take a step.
  };

  void begin(bool is_draining, protocol::Effects& out);
  bool is_vacant() const;
  void tell(protocol::Message message, protocol::Effects& out);
  void end(protocol::Effects& out);

  Jobs* jobs_;
  const DismissedExecutors* dismissed_;
  std::optional<Trial> trial_;
  std::optional<int> clearing_ticks_;  // While a suspect waits for other work to end.
};

}  // namespace feedline::worker
