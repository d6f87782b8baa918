#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "trainer_client/core/worker_deaths.hpp"
#include "trainer_client/core/worker_links.hpp"

namespace feedline::client {

// Finds what ends workers. A worker cannot, since it dies with what it knows, and nor can a broker,
// which may restart. Only deaths in trials are evidence, since nothing else was running then.
//
// The suspect is a task, or the loading of a job that no worker has loaded.
class Trials {
 public:
  // Deaths in a row at one step that make it fatal. It is one fewer in a task that has proved fatal
  // before, and up to kMostExtraDeaths more while workers also die for no known reason.
  static constexpr std::size_t kDeathsAtAStep = 3;
  static constexpr std::size_t kMostExtraDeaths = 2;
  // Losses in a task's trials, wherever and however they came, after which it fails.
  static constexpr std::size_t kMaxLosses = 10;
  // So that a dataset of which every sample is fatal does not cost the pool deaths for each.
  static constexpr int kMaxFatalStepsInARow = 5;

  struct Verdict {
    protocol::TaskKey key;
    std::optional<std::string> error;  // For the whole task, unless one step has been found fatal.
  };

  void open_job(protocol::JobId job) { jobs_[job] = {}; }
  void close_job(protocol::JobId job);
  void stop(protocol::JobId job, std::uint64_t iterator);

  // For the job's OpenJob, and for a new task. A lane that has lost its worker starts again under
  // another key, so the first task of a lane bears a recent loss.
  std::uint32_t lost_workers(protocol::JobId job) const { return jobs_.at(job).lost_workers; }
  std::uint32_t lost_workers(const protocol::Task& task) const;
  bool has_fatal_index(const protocol::Task& task) const;

  // Set once the job's loading has been found fatal.
  const std::optional<std::string>& error_of(protocol::JobId job) const {
    return jobs_.at(job).error;
  }

  void list(const protocol::WorkerJoined& worker);
  void unlist(protocol::Incarnation worker) { deaths_.unlist(worker); }
  void lose_broker() { deaths_.lose_broker(); }
  bool has_just_lost_a_worker() const { return deaths_.has_doubts(); }

  void hear_ping(const WorkerLinks::Worker& worker);

  // The task must be awaited, or be a loading of an open job.
  void request(protocol::LinkId link, const protocol::Task& task, protocol::Effects& out);
  void hear(protocol::LinkId link, const protocol::Step& step, protocol::Effects& out);
  void hear(protocol::LinkId link, const protocol::EndTrial& end, protocol::Effects& out);
  void hear(protocol::LinkId link, const protocol::Loaded& loaded, protocol::Effects& out);

  // The task's result has come.
  void settle(const protocol::TaskKey& key);
  void lose(const protocol::LinkDown& loss);
  std::vector<Verdict> tick(const WorkerLinks& workers, bool broker_is_up, protocol::Effects& out);

 private:
  // A worker pings each tick of a trial, and a link that is cut lasts kSilenceLimitTicks.
  static constexpr int kSilentTicks = protocol::kSilenceLimitTicks / 2;
  // The deaths that bring a task to trial, with the one that makes a lane start again.
  static constexpr std::size_t kDeathsBeforeTrial = protocol::kLossesBeforeTrial + 1;

  struct Link {
    protocol::WorkerJoined worker;
    std::optional<protocol::Step> trial;
    int silent_ticks = 0;
  };

  struct Job {
    std::set<protocol::LinkId> loaded_on;
    std::uint32_t lost_workers = 0;  // Since one last loaded it.
    std::optional<std::string> error;
    bool has_fatal_start = false;  // Of an executor, and no result has come since.
    int fatal_steps_in_a_row = 0;
    // By iterator. A native one runs on into later epochs, which have the same samples.
    std::map<std::uint64_t, std::vector<protocol::Failure>> fatal_indices;
  };

  struct Case {
    // The deaths at the step of the last, with none at another step between them.
    std::size_t run() const {
      std::size_t deaths = 0;
      for (auto loss = losses.rbegin(); loss != losses.rend(); ++loss) {
        if (loss->trial->step != losses.back().trial->step) break;
        if (!loss->was_silent) ++deaths;
      }
      return deaths;
    }

    protocol::Task task;                     // Its key and indices.
    std::vector<WorkerDeaths::Loss> losses;  // Since its last verdict.
    std::vector<protocol::Failure> fatal_steps;
    std::set<std::uint64_t> passed;  // Steps that a worker has survived.
    bool is_explained = false;       // By a fatal index, so it may run once with no trial.
    std::set<protocol::LinkId> waiting;
    protocol::LinkId loader = protocol::kNoLink;  // Workers try a job's loading one at a time.
    std::set<protocol::LinkId> loaders;           // Also those that have outlasted their trial.
  };

  void note_passed(const protocol::Step& step);
  void note_alive(protocol::Incarnation worker);
  std::vector<protocol::Failure> known_fatal_steps(const protocol::Task& task) const;

  // A trial waits for the outcome of the one before.
  void allow(Case& suspect, protocol::Effects& out);
  std::size_t deaths_needed(const Case& suspect) const;
  std::optional<Verdict> judge(Case& suspect, protocol::Effects& out);

  WorkerDeaths deaths_;
  std::map<protocol::LinkId, Link> links_;  // Those on which a worker has answered.
  std::map<protocol::JobId, Job> jobs_;
  std::map<protocol::TaskKey, Case> cases_;
};

}  // namespace feedline::client
