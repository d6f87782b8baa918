#include <gmock/gmock.h>

#include "broker/core/broker_core.hpp"
#include "tests/cpp/support/effects.hpp"

namespace feedline::testing {
namespace {

using namespace protocol;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr LinkId kClient = 1;
constexpr LinkId kWorker = 2;
constexpr LinkId kOther = 3;
constexpr JobId kJob = 7;

class Broker : public ::testing::Test {
 protected:
  Broker() {
    hear(kClient, Hello{100, 1});
    join(kWorker);
  }

  Effects hear(LinkId link, Message message) {
    return core_.handle(Received{link, std::move(message)}, now_);
  }

  Effects join(LinkId link) {
    hear(link, Hello{200 + link, 1, 0, "address", 1});
    return hear(link, Offer{kJob, 1});
  }

  Effects submit(JobId job, std::uint64_t count) {
    Submit message;
    for (std::uint64_t number = 0; number < count; ++number)
      message.tasks.push_back({{job, 1, number}, {0}});
    return hear(kClient, message);
  }

  static std::vector<std::uint64_t> leased(const Effects& effects, LinkId worker) {
    std::vector<std::uint64_t> numbers;
    for (const Lease& lease : sent<Lease>(effects, worker))
      numbers.push_back(lease.task.key.number);
    return numbers;
  }

  broker::BrokerCore core_;
  Time now_{};
};

TEST_F(Broker, LeasesTwoTasksAnExecutorOldestFirst) {
  EXPECT_THAT(leased(submit(kJob, 5), kWorker), ElementsAre(0, 1));
  EXPECT_THAT(leased(hear(kWorker, Finished{1}), kWorker), ElementsAre(2));
}

TEST_F(Broker, NeverRunsATaskTwiceWithoutAFailure) {
  submit(kJob, 2);
  EXPECT_THAT(leased(join(kOther), kOther), IsEmpty());
  EXPECT_THAT(submit(kJob, 2), IsEmpty());
}

TEST_F(Broker, AFinishedTaskRunsAgainUnlessItsClientHasIt) {
  submit(kJob, 2);
  hear(kWorker, Finished{1});
  hear(kWorker, Finished{2});
  hear(kClient, Settle{{{kJob, 1, 0}}});
  join(kOther);
  EXPECT_THAT(leased(core_.handle(LinkDown{kWorker}, now_), kOther), ElementsAre(1));
}

TEST_F(Broker, ALateJobDoesNotWaitBehindAnothersBacklog) {
  hear(kWorker, Offer{kJob + 1, 1});
  submit(kJob, 50);
  submit(kJob + 1, 1);
  EXPECT_EQ(sent<Lease>(hear(kWorker, Finished{1}), kWorker).at(0).task.key.job, kJob + 1);
}

TEST_F(Broker, DropsASilentWorkerButNotASilentClient) {
  std::vector<LinkId> closed;
  for (int tick = 0; tick < 10 * kSilenceLimitTicks; ++tick) {
    for (const LinkId link : links<Close>(core_.handle(Tick{}, now_))) closed.push_back(link);
  }
  EXPECT_THAT(closed, ElementsAre(kWorker));
}

TEST_F(Broker, KeepsOnlyAPeersNewestLink) {
  EXPECT_THAT(links<Close>(hear(10, Hello{100, 5})), ElementsAre(kClient));
  EXPECT_THAT(links<Close>(hear(11, Hello{100, 4})), ElementsAre(11));
}

TEST_F(Broker, AMessageOutOfPlaceCostsItsSenderTheLink) {
  EXPECT_THAT(links<Close>(hear(99, Ping{})), ElementsAre(99));
  EXPECT_THAT(links<Close>(hear(kClient, Finished{1})), ElementsAre(kClient));
}

TEST_F(Broker, ATaskForOneWorkerWaitsForItAndHoldsUpNoOther) {
  Task for_other{{kJob, 2, 9}, {0}};
  for_other.worker = 200 + kOther;
  EXPECT_THAT(hear(kClient, Submit{{for_other}}), IsEmpty());
  EXPECT_THAT(leased(submit(kJob, 1), kWorker), ElementsAre(0));
  EXPECT_THAT(leased(join(kOther), kOther), ElementsAre(9));
}

TEST_F(Broker, ADrainingWorkerKeepsItsLeasesAndGetsNoMore) {
  submit(kJob, 3);
  EXPECT_EQ(sent<WorkerLeft>(hear(kWorker, Drain{}), kClient).size(), 1);
  EXPECT_THAT(hear(kWorker, Finished{1}), IsEmpty());
  EXPECT_THAT(leased(join(kOther), kOther), ElementsAre(2));
}

TEST_F(Broker, ATaskPastALimitCostsItsClientTheLinkAndReachesNoWorker) {
  Task large{{kJob, 1, 0}, {}};
  large.payload.resize(kMaxPayloadBytes + 1);
  const Effects effects = hear(kClient, Submit{{large}});
  EXPECT_THAT(links<Close>(effects), ElementsAre(kClient));
  EXPECT_THAT(leased(effects, kWorker), IsEmpty());
}

TEST_F(Broker, HoldsOnlySoManyTasksForOneClient) {
  EXPECT_THAT(links<Close>(submit(kJob, kMaxTasksPerClient)), IsEmpty());
  EXPECT_THAT(links<Close>(submit(kJob + 1, 1)), ElementsAre(kClient));
  EXPECT_EQ(core_.scheduler().known_tasks(), 0);
}

TEST_F(Broker, ReportsItsWorkersAndJobsWithNamesThatAreSafeToPrint) {
  hear(kClient + 10, Hello{.sender = 100, .attempt = 2, .name = "a\033[2J\n"});
  hear(
      kClient + 10,
      Submit{{{{kJob, 1, 0}, {0}}, {{kJob, 1, 1}, {0}}, {{kJob, 1, 2}, {0}}, {{kJob, 1, 3}, {0}}}});
  hear(kWorker, Finished{1});
  const Status status = sent<Status>(hear(kClient + 10, AskStatus{}), kClient + 10).at(0);
  EXPECT_EQ(status.workers.at(0).fields(),
            (WorkerStatus{200 + kWorker, "", "address", 1, false, 2, 1}.fields()));
  EXPECT_EQ(status.jobs.at(0).fields(), (JobStatus{kJob, "a?[2J?", 1, 1, 2, 1}.fields()));
}

TEST_F(Broker, CountsPendingTasksAndTheirWait) {
  submit(kJob, 5);
  core_.handle(Tick{}, Time(2));
  const MetricValues metrics = core_.metrics();
  EXPECT_EQ(std::ranges::find(metrics, "feedline_broker_pending_tasks", &MetricValue::name)->value,
            3);
  EXPECT_EQ(
      std::ranges::find(metrics, "feedline_broker_wait_seconds_total", &MetricValue::name)->value,
      6);
}

TEST_F(Broker, CountsALostWorkerAgainstItsTasksButNotOneThatWasToldToStop) {
  submit(kJob, 1);
  core_.handle(LinkDown{kWorker}, now_);
  EXPECT_EQ(sent<Lease>(join(kOther), kOther).at(0).task.lost_workers, 1);
  hear(kOther, Withdraw{kJob});
  EXPECT_EQ(sent<Lease>(hear(kOther, Offer{kJob, 1}), kOther).at(0).task.lost_workers, 1);
  hear(kOther, Drain{});
  core_.handle(LinkDown{kOther}, now_);
  EXPECT_EQ(sent<Lease>(join(kOther + 1), kOther + 1).at(0).task.lost_workers, 1);
  EXPECT_EQ(core_.scheduler().lost_workers(), 1);
}

}  // namespace
}  // namespace feedline::testing
