#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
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
  // Deaths in a row at one step that condemn it. It is one fewer in a task that has proved fatal
  // before, and up to kMostExtraDeaths more while workers also die for no known reason.
  static constexpr std::size_t kDeathsAtAStep = 3;
  static constexpr std::size_t kMostExtraDeaths = 2;
  // Losses in a task's trials, wherever and however they came, after which it fails.
  static constexpr std::size_t kMaxLosses = 10;
  // So that a dataset of which every sample is fatal does not cost the pool deaths for each.
  static constexpr int kMaxCondemnedInARow = 5;

  struct Verdict {
    protocol::TaskKey key;
    std::optional<std::string> error;  // For the whole task, unless one step has been condemned.
  };

  void open_job(protocol::JobId job) { jobs_[job] = {}; }
  void close_job(protocol::JobId job) {
    jobs_.erase(job);
    std::erase_if(cases_, [&](const auto& entry) { return entry.first.job == job; });
  }
  void stop(protocol::JobId job, std::uint64_t iterator) {
    jobs_.at(job).fatal_indices.erase(iterator);
    cases_.erase(cases_.lower_bound({job, iterator}), cases_.lower_bound({job, iterator + 1}));
  }

  // For the job's OpenJob, and for a new task. A lane that has lost its worker starts again under
  // another key, so the first task of a lane bears a recent loss.
  std::uint32_t lost_workers(protocol::JobId job) const { return jobs_.at(job).lost_workers; }
  std::uint32_t lost_workers(const protocol::Task& task) const {
    if (has_fatal_index(task) || jobs_.at(task.key.job).has_fatal_start) {
      return protocol::kLossesBeforeTrial;
    }
    const bool has_losses = deaths_.has_doubts() || deaths_.unexplained() > 0;
    return task.in_lane && task.key.number == 0 && has_losses ? 1 : 0;
  }

  bool has_fatal_index(const protocol::Task& task) const {
    return !condemned_indices(task).empty();
  }

  // Set once the job's loading has been condemned.
  const std::optional<std::string>& error_of(protocol::JobId job) const {
    return jobs_.at(job).error;
  }

  void list(const protocol::WorkerJoined& worker) {
    deaths_.list(worker);
    note_alive(worker.worker);
  }
  void unlist(protocol::Incarnation worker) { deaths_.unlist(worker); }
  void lose_broker() { deaths_.lose_broker(); }
  bool has_just_lost_a_worker() const { return deaths_.has_doubts(); }

  void hear_ping(const WorkerLinks::Worker& worker) {
    links_[worker.link].worker = worker.address;
    links_[worker.link].silent_ticks = 0;
    deaths_.note_alive(worker.address.worker);
    note_alive(worker.address.worker);
  }

  // The task must be awaited, or be a loading of an open job.
  void request(protocol::LinkId link, const protocol::Task& task, protocol::Effects& out) {
    const bool is_new = !cases_.contains(task.key);
    Case& suspect = cases_[task.key];
    suspect.is_explained = is_new && has_fatal_index(task);
    suspect.task = {.key = task.key, .indices = task.indices};
    suspect.waiting.insert(link);
    allow(suspect, out);
  }

  void hear(protocol::LinkId link, const protocol::Step& step, protocol::Effects& out) {
    links_[link].trial = step;
    links_[link].silent_ticks = 0;
    out.emplace_back(protocol::Send{link, protocol::Proceed{step.key}});
  }

  void hear(protocol::LinkId link, const protocol::EndTrial& end, protocol::Effects& out) {
    links_[link].trial.reset();
    if (const auto found = cases_.find(end.key); found != cases_.end()) found->second.loader = {};
    out.emplace_back(protocol::Send{link, protocol::Proceed{end.key}});
  }

  void hear(protocol::LinkId link, const protocol::Loaded& loaded, protocol::Effects& out) {
    const auto job = jobs_.find(loaded.job);
    if (job == jobs_.end()) return;
    job->second.loaded_on.insert(link);
    job->second.lost_workers = 0;
    if (const auto found = cases_.find(protocol::loading_of(loaded.job)); found != cases_.end()) {
      allow(found->second, out);
      cases_.erase(found);
    }
  }

  // The task's result has come.
  void settle(const protocol::TaskKey& key) {
    const auto closed = cases_.extract(key);
    Job& job = jobs_.at(key.job);
    job.has_fatal_start = false;
    if (!closed || closed.mapped().condemned.empty()) job.condemned_in_a_row = 0;
  }

  void lose(const protocol::LinkDown& loss) {
    const auto lost = links_.extract(loss.link);
    if (!lost || loss.faulted || loss.refused) return;
    const Link& link = lost.mapped();
    deaths_.lose({link.worker, link.trial, link.trial && link.silent_ticks > kSilentTicks});
    for (auto& [id, job] : jobs_) {
      if (job.loaded_on.erase(loss.link) > 0 || !job.loaded_on.empty()) continue;
      const auto loading = cases_.find(protocol::loading_of(id));
      if (job.lost_workers < protocol::kLossesBeforeTrial ||
          (loading != cases_.end() && loading->second.loader == loss.link)) {
        ++job.lost_workers;
      }
    }
  }

  std::vector<Verdict> tick(const WorkerLinks& workers, bool broker_is_up, protocol::Effects& out) {
    const auto is_gone = [&](protocol::LinkId link) { return !workers.has(link); };
    std::erase_if(links_, [&](const auto& entry) { return is_gone(entry.first); });
    for (auto& [id, link] : links_) link.silent_ticks += link.trial ? 1 : 0;
    for (auto& [id, job] : jobs_) std::erase_if(job.loaded_on, is_gone);

    std::vector<Verdict> verdicts;
    for (WorkerDeaths::Loss& death : deaths_.tick(broker_is_up)) {
      const auto found = death.trial ? cases_.find(death.trial->key) : cases_.end();
      if (found == cases_.end()) continue;
      found->second.losses.push_back(std::move(death));
      if (auto verdict = judge(found->second, out)) {
        if (verdict->error) cases_.erase(found);
        verdicts.push_back(std::move(*verdict));
      }
    }
    for (auto& [key, suspect] : cases_) {
      if (is_gone(suspect.loader)) suspect.loader = protocol::kNoLink;
      std::erase_if(suspect.waiting, is_gone);
      allow(suspect, out);
    }
    return verdicts;
  }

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
    int condemned_in_a_row = 0;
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
    std::vector<protocol::Failure> condemned;
    bool is_explained = false;  // By a fatal index, so it may run once with no trial.
    std::set<protocol::LinkId> waiting;
    protocol::LinkId loader = protocol::kNoLink;  // Workers try a job's loading one at a time.
  };

  static bool is_loading(const protocol::TaskKey& key) {
    return key == protocol::loading_of(key.job);
  }

  void note_alive(protocol::Incarnation worker) {
    for (auto& [key, suspect] : cases_) {
      std::erase_if(suspect.losses, [&](const auto& loss) { return loss.worker.worker == worker; });
    }
  }

  std::vector<protocol::Failure> condemned_indices(const protocol::Task& task) const {
    const auto& by_iterator = jobs_.at(task.key.job).fatal_indices;
    const auto known = by_iterator.find(task.key.iterator);
    if (known == by_iterator.end()) return {};
    std::vector<protocol::Failure> own = known->second;
    std::erase_if(own, [&](const protocol::Failure& fatal) {
      return std::ranges::count(task.indices, fatal.index) == 0;
    });
    return own;
  }

  // A trial waits for the outcome of the one before.
  void allow(Case& suspect, protocol::Effects& out) {
    const protocol::TaskKey& key = suspect.task.key;
    const bool is_needed = is_loading(key) ? lost_workers(key.job) >= protocol::kLossesBeforeTrial
                                           : !suspect.is_explained;
    const auto is_trying = [&](const auto& entry) {
      return entry.second.trial && entry.second.trial->key == key;
    };
    if (is_needed && (deaths_.has_doubts_about(key) || std::ranges::any_of(links_, is_trying))) {
      return;
    }
    while (!suspect.waiting.empty() && (!is_needed || suspect.loader == protocol::kNoLink)) {
      protocol::AllowTrial terms{key, is_needed, !suspect.losses.empty(),
                                 condemned_indices(suspect.task)};
      terms.condemned.insert(terms.condemned.end(), suspect.condemned.begin(),
                             suspect.condemned.end());
      const protocol::LinkId link = suspect.waiting.extract(suspect.waiting.begin()).value();
      if (is_loading(key)) suspect.loader = link;
      out.emplace_back(protocol::Send{link, std::move(terms)});
    }
  }

  std::size_t deaths_needed(const Case& suspect) const {
    if (jobs_.at(suspect.task.key.job).has_fatal_start && !suspect.losses.back().trial->step)
      return 1;
    std::size_t explained = kDeathsBeforeTrial;
    for (const auto& [key, other] : cases_) explained += other.run();
    const std::size_t by_chance =
        deaths_.unexplained() - std::min(explained, deaths_.unexplained());
    return kDeathsAtAStep - (suspect.condemned.empty() ? 0 : 1) +
           std::min(by_chance, kMostExtraDeaths);
  }

  std::optional<Verdict> judge(Case& suspect, protocol::Effects& out) {
    const protocol::TaskKey key = suspect.task.key;
    const std::optional<std::uint64_t> step = suspect.losses.back().trial->step;
    const std::size_t run = suspect.run();
    const bool is_proven = run >= deaths_needed(suspect);
    const std::string subject = is_loading(key) ? "loading the dataset" : "making one batch";
    if (!is_proven && suspect.losses.size() < kMaxLosses) {
      out.emplace_back(protocol::Notice{"a worker was lost while it was " + subject +
                                        " and nothing else; trying that again, to learn whether it "
                                        "is the cause"});
      return std::nullopt;
    }

    const std::size_t count = is_proven ? run : suspect.losses.size();
    const std::string& name = suspect.losses.back().worker.name;
    const std::string tries = " (" + std::to_string(count) + (count == 1 ? " try" : " tries") +
                              " with nothing else running" +
                              (name.empty() ? "" : ", the last on " + protocol::as_label(name)) +
                              "); the likely cause is that it needs more memory than a worker may "
                              "use, so raise the workers' memory limit";
    deaths_.explain(count + kDeathsBeforeTrial);
    suspect.losses.clear();
    Job& job = jobs_.at(key.job);
    if (is_loading(key)) {
      job.error = "each worker that loaded the dataset and its libraries was lost" + tries +
                  ", or have the dataset hold less";
      return Verdict{key, job.error};
    }
    if (!is_proven) {
      return Verdict{key, "a batch could not be made, since each worker that tried was lost" +
                              tries +
                              " or lower batch_size; if neither helps, check the workers' hosts "
                              "and network"};
    }
    if (!step) {
      job.has_fatal_start = true;
      return Verdict{key, "the whole worker died as it loaded the dataset or started an executor" +
                              tries + ", or have the dataset and worker_init_fn take less"};
    }
    const protocol::Failure fatal{step, "its whole worker died" + tries + ", or make it smaller"};
    if (++job.condemned_in_a_row > kMaxCondemnedInARow) {
      return Verdict{key, std::to_string(job.condemned_in_a_row) +
                              " samples in a row have ended their workers; for the last, " +
                              fatal.message};
    }
    suspect.condemned.push_back(fatal);
    if (std::ranges::count(suspect.task.indices, *step) > 0) {
      job.fatal_indices[key.iterator].push_back(fatal);
    }
    return Verdict{key, std::nullopt};
  }

  WorkerDeaths deaths_;
  std::map<protocol::LinkId, Link> links_;  // Those on which a worker has answered.
  std::map<protocol::JobId, Job> jobs_;
  std::map<protocol::TaskKey, Case> cases_;
};

}  // namespace feedline::client
