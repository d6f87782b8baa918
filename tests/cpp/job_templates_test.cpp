#include "worker/core/job_templates.hpp"

#include <gmock/gmock.h>

#include "tests/cpp/support/effects.hpp"

namespace feedline::testing {
namespace {

using namespace protocol;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using worker::JobTemplates;

class Templates : public ::testing::Test {
 protected:
  static JobTemplates python_job(const JobTemplates* sibling = nullptr,
                                 const char* preamble = "libraries") {
    return {OpenJob{.job = 1, .definition = "job", .interpreter = {{"python"}, {}, preamble}},
            sibling};
  }

  // Lets the next template start and report its threads.
  LinkId bring_up(JobTemplates& templates, std::uint32_t threads = 1) {
    templates.prepare(last_link_, out_);
    const LinkId link = templates.starting();
    templates.hear(link, Threads{threads}, out_);
    return link;
  }

  // Gives what a new executor is forked from, and how many parts of the start-up are left to it.
  std::pair<LinkId, std::size_t> start_executor(const JobTemplates& templates) {
    EXPECT_TRUE(templates.is_ready());
    const auto [link, parent] = templates.start_executor(last_link_, out_);
    return {parent, sent<Prepare>(out_, link).size() + sent<OpenJob>(out_, link).size()};
  }

  LinkId last_link_ = kNoLink;
  Effects out_;
  JobTemplates job_ = python_job();
};

TEST_F(Templates, ExecutorsAreForkedWithNothingLeftToLoad) {
  bring_up(job_);
  EXPECT_FALSE(job_.is_ready());
  const LinkId own = bring_up(job_);
  EXPECT_EQ(start_executor(job_), std::pair(own, 0UL));
}

TEST_F(Templates, AJobThatStartsAThreadIsLoadedByEachExecutor) {
  const LinkId libraries = bring_up(job_);
  const LinkId unfit = bring_up(job_, 2);
  EXPECT_THAT(links<Close>(out_), ElementsAre(unfit));
  EXPECT_EQ(start_executor(job_), std::pair(libraries, 1UL));
}

TEST_F(Templates, LibrariesThatStartAThreadMeanNoForkAtAll) {
  bring_up(job_, 2);
  EXPECT_EQ(start_executor(job_), std::pair(kNoLink, 2UL));
}

TEST_F(Templates, LibrariesAreSharedAndEndWithTheLastJob) {
  const LinkId libraries = bring_up(job_);
  const LinkId first = bring_up(job_);
  JobTemplates next = python_job(&job_);
  const LinkId second = bring_up(next);
  EXPECT_THAT(sent<Prepare>(out_, second), IsEmpty());
  job_.close(out_);
  EXPECT_THAT(links<Close>(out_), ElementsAre(first));
  next.close(out_);
  EXPECT_THAT(links<Close>(out_), ElementsAre(first, libraries, second));
}

TEST_F(Templates, LibrariesGrowByEachJobsPreambleOnce) {
  const LinkId libraries = bring_up(job_);
  JobTemplates next = python_job(&job_, "more");
  EXPECT_EQ(bring_up(next), libraries);
  EXPECT_NE(bring_up(next), libraries);
  EXPECT_NE(bring_up(job_), libraries);
  EXPECT_TRUE(job_.is_ready() && next.is_ready());
  const auto prepares = sent<Prepare>(out_, libraries);
  ASSERT_EQ(prepares.size(), 2);
  EXPECT_EQ(prepares.back().preamble, "more");
}

TEST_F(Templates, LibrariesThatGrowAThreadAreForkedNoMore) {
  const LinkId libraries = bring_up(job_);
  const LinkId own = bring_up(job_);
  JobTemplates next = python_job(&job_, "more");
  bring_up(next, 2);
  EXPECT_THAT(links<Close>(out_), ElementsAre(libraries));
  EXPECT_EQ(start_executor(next), std::pair(kNoLink, 2UL));
  EXPECT_EQ(start_executor(job_), std::pair(own, 0UL));
}

TEST_F(Templates, OneThatKeepsDyingIsReportedAndMayBeTriedAgain) {
  for (int death = 0; death < JobTemplates::kMaxDeaths; ++death) {
    EXPECT_EQ(job_.prepare(last_link_, out_), std::nullopt);
    job_.handle_death({job_.starting(), "was killed by SIGBUS"}, out_);
  }
  EXPECT_THAT(job_.prepare(last_link_, out_).value(), HasSubstr("SIGBUS (3 tries)"));
  EXPECT_NE(bring_up(job_), kNoLink);
}

TEST_F(Templates, AForkThatNeverCameRestartsItsParent) {
  const LinkId libraries = bring_up(job_);
  job_.prepare(last_link_, out_);
  job_.handle_death({.link = job_.starting(), .fork_failed = true}, out_);
  EXPECT_FALSE(job_.has(libraries));
  const LinkId restarted = bring_up(job_);
  EXPECT_EQ(sent<Prepare>(out_, restarted).size(), 1);
}

}  // namespace
}  // namespace feedline::testing
