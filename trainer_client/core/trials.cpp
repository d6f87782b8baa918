#include "trainer_client/core/trials.hpp"

#include <algorithm>
#include <utility>

namespace feedline::client {

using namespace protocol;

void Trials::close_job(JobId job) {
  jobs_.erase(job);
  std::erase_if(cases_, [&](const auto& entry) { return entry.first.job == job; });
}

void Trials::stop(JobId job, std::uint64_t iterator) {
  jobs_.at(job).fatal_indices.erase(iterator);
  cases_.erase(cases_.lower_bound({job, iterator}), cases_.lower_bound({job, iterator + 1}));
}

std::uint32_t Trials::lost_workers(const Task& task) const {
  if (has_fatal_index(task) || jobs_.at(task.key.job).has_fatal_start) {
    return kLossesBeforeTrial;
  }
  const bool has_losses = deaths_.has_doubts() || deaths_.unexplained() > 0;
  return task.in_lane && task.key.number == 0 && has_losses ? 1 : 0;
}

bool Trials::has_fatal_index(const Task& task) const { return !known_fatal_steps(task).empty(); }

void Trials::list(const WorkerJoined& worker) {
  deaths_.list(worker);
  note_alive(worker.worker);
}

void Trials::hear_ping(const WorkerLinks::Worker& worker) {
  links_[worker.link].worker = worker.address;
  links_[worker.link].silent_ticks = 0;
  deaths_.note_alive(worker.address.worker);
  note_alive(worker.address.worker);
}

void Trials::request(LinkId link, const Task& task, Effects& out) {
  const bool is_new = !cases_.contains(task.key);
  Case& suspect = cases_[task.key];
  suspect.is_explained = is_new && has_fatal_index(task);
  suspect.task = {.key = task.key, .indices = task.indices};
  suspect.waiting.insert(link);
  allow(suspect, out);
}

void Trials::hear(LinkId link, const Step& step, Effects& out) {
  if (const auto last = std::exchange(links_[link].trial, step)) note_passed(*last);
  links_[link].silent_ticks = 0;
  out.emplace_back(Send{link, Proceed{step.key}});
}

void Trials::hear(LinkId link, const EndTrial& end, Effects& out) {
  links_[link].trial.reset();
  if (const auto found = cases_.find(end.key); found != cases_.end()) found->second.loader = {};
  out.emplace_back(Send{link, Proceed{end.key}});
}

void Trials::hear(LinkId link, const Loaded& loaded, Effects& out) {
  const auto job = jobs_.find(loaded.job);
  if (job == jobs_.end()) return;
  job->second.loaded_on.insert(link);
  job->second.lost_workers = 0;
  if (const auto found = cases_.find(loading_of(loaded.job)); found != cases_.end()) {
    allow(found->second, out);
    cases_.erase(found);
  }
}

void Trials::settle(const TaskKey& key) {
  const auto closed = cases_.extract(key);
  Job& job = jobs_.at(key.job);
  job.has_fatal_start = false;
  if (!closed || closed.mapped().fatal_steps.empty()) job.fatal_steps_in_a_row = 0;
}

void Trials::lose(const LinkDown& loss) {
  const auto lost = links_.extract(loss.link);
  if (!lost || loss.faulted || loss.refused) return;
  const Link& link = lost.mapped();
  deaths_.lose({link.worker, link.trial, link.trial && link.silent_ticks > kSilentTicks});
  for (auto& [id, job] : jobs_) {
    if (job.loaded_on.erase(loss.link) > 0 || !job.loaded_on.empty()) continue;
    const auto loading = cases_.find(loading_of(id));
    if (job.lost_workers < kLossesBeforeTrial ||
        (loading != cases_.end() && loading->second.loaders.erase(loss.link) > 0)) {
      ++job.lost_workers;
    }
  }
}

std::vector<Trials::Verdict> Trials::tick(const WorkerLinks& workers, bool broker_is_up,
                                          Effects& out) {
  const auto is_gone = [&](LinkId link) { return !workers.has(link); };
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
    if (is_gone(suspect.loader)) suspect.loader = kNoLink;
    std::erase_if(suspect.waiting, is_gone);
    allow(suspect, out);
  }
  return verdicts;
}

void Trials::note_passed(const Step& step) {
  const auto found = cases_.find(step.key);
  if (!step.step || found == cases_.end()) return;
  Case& suspect = found->second;
  const bool is_good = std::ranges::count(suspect.fatal_steps, step.step, &Failure::index) == 0;
  if (suspect.passed.insert(*step.step).second && is_good && !suspect.fatal_steps.empty()) {
    jobs_.at(step.key.job).fatal_steps_in_a_row = 0;
  }
}

void Trials::note_alive(Incarnation worker) {
  for (auto& [key, suspect] : cases_) {
    std::erase_if(suspect.losses, [&](const auto& loss) { return loss.worker.worker == worker; });
  }
}

std::vector<Failure> Trials::known_fatal_steps(const Task& task) const {
  const auto& by_iterator = jobs_.at(task.key.job).fatal_indices;
  const auto known = by_iterator.find(task.key.iterator);
  if (known == by_iterator.end()) return {};
  std::vector<Failure> own = known->second;
  std::erase_if(own, [&](const Failure& fatal) {
    return std::ranges::count(task.indices, fatal.index) == 0;
  });
  return own;
}

void Trials::allow(Case& suspect, Effects& out) {
  const TaskKey& key = suspect.task.key;
  const bool is_needed =
      is_loading(key) ? lost_workers(key.job) >= kLossesBeforeTrial : !suspect.is_explained;
  const auto is_trying = [&](const auto& entry) {
    return entry.second.trial && entry.second.trial->key == key;
  };
  if (is_needed && (deaths_.has_doubts_about(key) || std::ranges::any_of(links_, is_trying))) {
    return;
  }
  while (!suspect.waiting.empty() && (!is_needed || suspect.loader == kNoLink)) {
    AllowTrial terms{key, is_needed, !suspect.losses.empty(), known_fatal_steps(suspect.task)};
    terms.fatal_steps.insert(terms.fatal_steps.end(), suspect.fatal_steps.begin(),
                             suspect.fatal_steps.end());
    const LinkId link = suspect.waiting.extract(suspect.waiting.begin()).value();
    if (is_loading(key)) suspect.loaders.insert(suspect.loader = link);
    out.emplace_back(Send{link, std::move(terms)});
  }
}

std::size_t Trials::deaths_needed(const Case& suspect) const {
  if (jobs_.at(suspect.task.key.job).has_fatal_start && !suspect.losses.back().trial->step)
    return 1;
  std::size_t explained = kDeathsBeforeTrial;
  for (const auto& [key, other] : cases_) explained += other.run();
  const std::size_t by_chance = deaths_.unexplained() - std::min(explained, deaths_.unexplained());
  return kDeathsAtAStep - (suspect.fatal_steps.empty() ? 0 : 1) +
         std::min(by_chance, kMostExtraDeaths);
}

std::optional<Trials::Verdict> Trials::judge(Case& suspect, Effects& out) {
  const TaskKey key = suspect.task.key;
  const std::optional<std::uint64_t> step = suspect.losses.back().trial->step;
  const std::size_t run = suspect.run();
  const bool is_proven = run >= deaths_needed(suspect);
  const std::string subject = is_loading(key) ? "loading the dataset" : "making one batch";
  if (!is_proven && suspect.losses.size() < kMaxLosses) {
    out.emplace_back(Notice{"a worker was lost while it was " + subject +
                            " and nothing else; trying that again, to learn whether it "
                            "is the cause"});
    return std::nullopt;
  }

  const std::size_t count = is_proven ? run : suspect.losses.size();
  const std::string& name = suspect.losses.back().worker.name;
  const std::string tries = " (" + std::to_string(count) + (count == 1 ? " try" : " tries") +
                            " with nothing else running" +
                            (name.empty() ? "" : ", the last on " + as_label(name)) +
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
    return Verdict{key, "a batch could not be made, since each worker that tried was lost" + tries +
                            " or lower batch_size; if neither helps, check the workers' hosts "
                            "and network"};
  }
  if (!step) {
    job.has_fatal_start = true;
    return Verdict{key, "the whole worker died as it loaded the dataset or started an executor" +
                            tries + ", or have the dataset and worker_init_fn take less"};
  }
  const Failure fatal{step, "its whole worker died" + tries + ", or make it smaller"};
  if (++job.fatal_steps_in_a_row > kMaxFatalStepsInARow) {
    return Verdict{key, std::to_string(job.fatal_steps_in_a_row) +
                            " samples in a row have ended their workers; for the last, " +
                            fatal.message};
  }
  suspect.fatal_steps.push_back(fatal);
  if (std::ranges::count(suspect.task.indices, *step) > 0) {
    job.fatal_indices[key.iterator].push_back(fatal);
  }
  return Verdict{key, std::nullopt};
}

}  // namespace feedline::client
