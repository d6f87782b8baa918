#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/protocol/events.hpp"

namespace feedline::worker {

// A process that has done some of an executor's start-up, and is forked to skip that part.
struct Template {
  enum class State : std::uint8_t {
    kAbsent,
    kStarting,
    kReady,
    kUnfit,  // That part starts a thread, so each executor does it for itself.
  };

  State state = State::kAbsent;
  protocol::LinkId link = protocol::kNoLink;
  protocol::LinkId parent = protocol::kNoLink;
  int deaths = 0;  // Since an executor last gave a result.
  std::string last_death = {};
  std::string preamble = {};  // The last that it was sent.
};

// Where one job's executors come from. A native job's are exec'd. A Python job has two templates:
// one that has imported the libraries, which jobs with the same command and environment share, and
// a fork of it that has loaded the job. Both are started when an executor is first needed. The
// shared one grows: it is sent each job's preamble before it is forked for that job.
class JobTemplates {
 public:
  static constexpr int kMaxDeaths = 3;

  // `sibling` is the templates of a job that may share its libraries, or null.
  JobTemplates(protocol::OpenJob job, const JobTemplates* sibling);

  const protocol::OpenJob& job() const { return job_; }
  void supply(std::size_t part, protocol::Attachment memory) {
    job_.attachments.at(part) = std::move(memory);
  }
  bool can_share_libraries_with(const protocol::OpenJob& other) const;
  bool has(protocol::LinkId link) const;
  bool is_ready() const { return pending() == nullptr; }

  bool is_starting() const;

  // The template that is being waited for, or kNoLink.
  protocol::LinkId starting() const;

  // Starts or extends the next template that is needed. If it keeps dying, gives the cause instead.
  std::optional<std::string> prepare(protocol::LinkId& last_link, protocol::Effects& out);

  // It must be ready. Gives the executor's link and that of the template it is forked from.
  std::pair<protocol::LinkId, protocol::LinkId> start_executor(protocol::LinkId& last_link,
                                                               protocol::Effects& out) const;

  void hear(protocol::LinkId link, const protocol::Threads& threads, protocol::Effects& out);
  void handle_death(const protocol::LinkDown& death, protocol::Effects& out);
  void note_success();
  void close(protocol::Effects& out);

 private:
  Template* pending() const;
  Template* find(protocol::LinkId link) const;

  // Starts a process that has done the first `steps` parts of the start-up.
  std::pair<protocol::LinkId, protocol::LinkId> start(std::size_t steps, protocol::Time timeout,
                                                      protocol::LinkId& last_link,
                                                      protocol::Effects& out) const;

  protocol::OpenJob job_;
  std::vector<std::shared_ptr<Template>> templates_;
  protocol::LinkId prepared_ = protocol::kNoLink;  // The template that this job sent its preamble.
};

// The end of a sentence about a process that has died `tries` times, with its stack if it left one.
std::string describe_death(const protocol::LinkDown& death, int tries);

}  // namespace feedline::worker
