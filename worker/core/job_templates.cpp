#include "worker/core/job_templates.hpp"

#include <algorithm>
#include <utility>

namespace feedline::worker {

using namespace protocol;
using State = Template::State;

JobTemplates::JobTemplates(OpenJob job, const JobTemplates* sibling) : job_(std::move(job)) {
  if (job_.interpreter.command.empty()) return;
  templates_ = {sibling != nullptr ? sibling->templates_.front() : std::make_shared<Template>(),
                std::make_shared<Template>()};
}

bool JobTemplates::can_share_libraries_with(const OpenJob& other) const {
  return job_.interpreter.command == other.interpreter.command &&
         job_.interpreter.environment == other.interpreter.environment;
}

bool JobTemplates::has(LinkId link) const { return find(link) != nullptr; }

bool JobTemplates::is_starting() const {
  return std::ranges::any_of(templates_,
                             [](const auto& each) { return each->state == State::kStarting; });
}

LinkId JobTemplates::starting() const {
  const Template* const next = pending();
  return next != nullptr ? next->link : kNoLink;
}

std::optional<std::string> JobTemplates::prepare(LinkId& last_link, Effects& out) {
  Template* const next = pending();
  if (next == nullptr || next->state == State::kStarting) return std::nullopt;
  if (next->deaths >= kMaxDeaths) {
    next->deaths = 0;
    return "the process that loads the dataset and its libraries " + next->last_death;
  }
  const bool is_libraries = next == templates_.front().get();
  if (std::exchange(next->state, State::kStarting) == State::kReady) {
    out.emplace_back(Send{next->link, Prepare{job_.interpreter.preamble}});
  } else {
    std::tie(next->link, next->parent) = start(is_libraries ? 1 : 2, {}, last_link, out);
  }
  if (is_libraries) {
    next->preamble = job_.interpreter.preamble;
    prepared_ = next->link;
  }
  out.emplace_back(Send{next->link, AskThreads{}});
  return std::nullopt;
}

std::pair<LinkId, LinkId> JobTemplates::start_executor(LinkId& last_link, Effects& out) const {
  return start(2, Time(job_.sample_timeout_seconds), last_link, out);
}

void JobTemplates::hear(LinkId link, const Threads& threads, Effects& out) {
  Template& heard = *find(link);
  heard.state = threads.count == 1 ? State::kReady : State::kUnfit;
  if (heard.state == State::kUnfit) out.emplace_back(Close{std::exchange(heard.link, kNoLink)});
}

// A fork that failed counts against its parent.
void JobTemplates::handle_death(const LinkDown& death, Effects& out) {
  Template* const dead = find(death.link);
  if (dead == nullptr) return;
  out.emplace_back(Close{std::exchange(dead->link, kNoLink)});
  dead->state = State::kAbsent;
  if (death.fork_failed) return handle_death({dead->parent, death.reason}, out);
  ++dead->deaths;
  dead->last_death = describe_death(death, kMaxDeaths);
}

void JobTemplates::note_success() {
  for (const auto& process : templates_) process->deaths = 0;
}

void JobTemplates::close(Effects& out) {
  for (const auto& process : templates_) {
    if (process.use_count() == 1 && process->link != kNoLink) {
      out.emplace_back(Close{process->link});
    }
  }
  templates_.clear();
}

// The libraries' template is not needed while the job's own is there.
Template* JobTemplates::pending() const {
  if (templates_.empty()) return nullptr;
  Template& libraries = *templates_.front();
  Template& own = *templates_.back();
  if (own.state == State::kReady) return nullptr;
  if (own.state == State::kStarting) return &own;
  if (libraries.state == State::kUnfit) return nullptr;
  const bool is_prepared =
      libraries.link == prepared_ || libraries.preamble == job_.interpreter.preamble;
  if (libraries.state != State::kReady || !is_prepared) return &libraries;
  return own.state == State::kUnfit ? nullptr : &own;
}

Template* JobTemplates::find(LinkId link) const {
  for (const auto& process : templates_) {
    if (link != kNoLink && process->link == link) return process.get();
  }
  return nullptr;
}

std::pair<LinkId, LinkId> JobTemplates::start(std::size_t steps, Time timeout, LinkId& last_link,
                                              Effects& out) const {
  std::size_t done = templates_.size();
  while (done > 0 && (done > steps || templates_[done - 1]->state != State::kReady)) --done;
  const LinkId link = ++last_link;
  const LinkId parent = done > 0 ? templates_[done - 1]->link : kNoLink;
  out.emplace_back(Dial{link, std::string(kExecutorEndpoint), parent,
                        done > 0 ? Interpreter{} : job_.interpreter, timeout});
  if (done < 1 && !templates_.empty()) {
    out.emplace_back(Send{link, Prepare{job_.interpreter.preamble}});
  }
  if (done < 2 && steps == 2) out.emplace_back(Send{link, job_});
  return {link, parent};
}

std::string describe_death(const LinkDown& death, int tries) {
  return (death.faulted ? "failed: " : "") + death.reason +
         (tries > 1 ? " (" + std::to_string(tries) + " tries)" : "") +
         (death.stack.empty() ? "" : "\n" + death.stack);
}

}  // namespace feedline::worker
