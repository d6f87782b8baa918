#include <gmock/gmock.h>

#include "tests/cpp/support/effects.hpp"
#include "worker/core/worker_core.hpp"

namespace feedline::testing {
namespace {

using namespace protocol;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr LinkId kBroker = 1;
constexpr LinkId kClient = kFirstAcceptedLink;
constexpr Incarnation kSelf = 42;
constexpr JobId kJob = 7;

class Worker : public ::testing::Test {
 protected:
  explicit Worker(bool is_shared = false) : core_({kSelf, "broker", "worker", 4, "", is_shared}) {
    handle(Tick{});
    hear(kClient, Hello{100, 1, kSelf});
    hear(kClient, OpenJob{kJob, 1, "a job"});
  }

  // Keeps track of the one executor, and of what it was last asked to run.
  Effects handle(Event event) {
    Effects effects = core_.handle(std::move(event), {});
    for (const LinkId link : links<Dial>(effects)) executor_ = link;
    for (const protocol::Run& run : sent<protocol::Run>(effects, executor_)) run_ = run;
    return effects;
  }
  Effects hear(LinkId link, Message message) { return handle(Received{link, std::move(message)}); }
  Effects lease() {
    ++leases_;
    return hear(kBroker, Lease{leases_, {{kJob, 1, leases_}, {5, 6}}});
  }
  Effects crash(std::optional<std::uint64_t> sample) {
    return handle(LinkDown{.link = executor_, .reason = "was killed by SIGSEGV", .sample = sample});
  }

  // Runs a task, and gives the result as the client gets it.
  Result make_batch() {
    lease();
    Result result{run_.task.key, {}, run_.slot};
    if (run_.slot == kNoSlot)
      result = {run_.task.key, {}, run_.fresh_slot, std::make_shared<Memory>()};
    return sent<Result>(hear(executor_, result), kClient).at(0);
  }

  worker::WorkerCore core_;
  LinkId executor_ = kNoLink;
  LeaseId leases_ = 0;
  protocol::Run run_;
};

TEST_F(Worker, ReusesAReleasedSlotAndSendsItsMemoryOnce) {
  const Result first = make_batch();
  EXPECT_NE(first.attachment, nullptr);
  EXPECT_NE(make_batch().slot, first.slot);
  hear(kClient, Release{kJob, first.slot});
  const Result third = make_batch();
  EXPECT_EQ(third.slot, first.slot);
  EXPECT_EQ(third.attachment, nullptr);
}

TEST_F(Worker, NeverReusesASlotThatAForkedChildMaySee) {
  const SlotId slot = make_batch().slot;
  EXPECT_EQ(sent<Retire>(hear(kClient, Release{kJob, slot, false}), executor_).at(0).slot, slot);
  EXPECT_NE(make_batch().slot, slot);
}

TEST_F(Worker, ReturnsSurplusSlotsToTheSystem) {
  std::vector<std::weak_ptr<Memory>> memories;
  std::vector<SlotId> slots;
  for (int i = 0; i < 10; ++i) {
    const Result result = make_batch();
    memories.emplace_back(result.attachment);
    slots.push_back(result.slot);
  }
  for (const SlotId slot : slots) hear(kClient, Release{kJob, slot});
  for (int tick = 0; tick <= worker::SlotPool::kIdleLimitTicks; ++tick) handle(Tick{});
  EXPECT_EQ(std::ranges::count(memories, false, &std::weak_ptr<Memory>::expired),
            worker::SlotPool::kSpareSlots);
}

TEST_F(Worker, LetsGoOfSlotsThatTheUserKeeps) {
  const std::weak_ptr<Memory> first = make_batch().attachment;
  for (int i = 0; i < 100; ++i) make_batch();
  EXPECT_TRUE(first.expired());
}

TEST_F(Worker, BlamesASampleOnlyAfterItHasKilledExecutorsRepeatedly) {
  lease();
  crash(6);
  crash(6);
  EXPECT_THAT(run_.fatal_steps, IsEmpty());
  crash(6);
  EXPECT_EQ(run_.fatal_steps.at(0).index, 6);
  EXPECT_THAT(run_.fatal_steps.at(0).message, HasSubstr("SIGSEGV"));
}

TEST_F(Worker, DoesNotRetryASampleThatTimedOut) {
  lease();
  handle(LinkDown{.link = executor_, .reason = "overran", .sample = 5, .timed_out = true});
  EXPECT_EQ(run_.fatal_steps.at(0).index, 5);
}

TEST_F(Worker, DeliversASpentExecutorsLastBatchAndReplacesIt) {
  lease();
  const LinkId spent = executor_;
  Result last{run_.task.key, {}};
  last.outcome.executor_spent = true;
  const Effects effects = hear(spent, last);
  EXPECT_EQ(sent<Result>(effects, kClient).size(), 1);
  EXPECT_THAT(links<Close>(effects), ElementsAre(spent));
  lease();
  EXPECT_NE(executor_, spent);
}

TEST_F(Worker, FailsTheTaskWhenDeathsHaveNoOneSampleInCommon) {
  lease();
  crash(5);
  crash(6);
  const Effects effects = crash(5);
  EXPECT_EQ(sent<Result>(effects, kClient).at(0).outcome.error->index, std::nullopt);
  EXPECT_EQ(sent<Finished>(effects, kBroker).size(), 1);
}

TEST_F(Worker, AnIdleExecutorsDeathBlamesNoTask) {
  for (int i = 0; i < 2 * worker::JobRunner::kMaxDeaths; ++i) {
    EXPECT_FALSE(make_batch().outcome.error);
    EXPECT_THAT(crash(std::nullopt), IsEmpty());
  }
}

TEST_F(Worker, EndsAJobWithItsClientsLink) {
  lease();
  const Effects effects = handle(LinkDown{kClient});
  EXPECT_THAT(links<Close>(effects), ElementsAre(executor_));
  EXPECT_EQ(sent<Withdraw>(effects, kBroker).at(0).job, kJob);
}

TEST_F(Worker, TurnsAwayAClientThatWantsItsPredecessor) {
  EXPECT_THAT(links<Close>(hear(kClient + 1, Hello{101, 1, kSelf + 1})), ElementsAre(kClient + 1));
}

// It has a Python job too, whose one executor is running a task.
class PythonWorker : public Worker {
 protected:
  static constexpr JobId kPythonJob = 8;
  static constexpr std::uint64_t kPid = 4321;

  PythonWorker() {
    hear(kClient, OpenJob{kPythonJob, 1, "", {}, {{"python"}}});
    lease_for(1);
    for (int templates = 0; templates < 2; ++templates) hear(executor_, Threads{1});
    started_ = hear(executor_, Hello{kPid});
  }

  Effects lease_for(std::uint64_t iterator) {
    ++leases_;
    return hear(kBroker, Lease{leases_, {{kPythonJob, iterator, leases_}, {}}});
  }

  Effects started_;
};

TEST_F(PythonWorker, AnswersOnceADismissedExecutorHasExitedAndPassesOnItsLastWords) {
  EXPECT_EQ(sent<ExecutorStatus>(started_, kClient).at(0).pid, kPid);
  const Effects asked = hear(kClient, WatchExits{kPythonJob, 5, 1});
  EXPECT_EQ(sent<Dismiss>(asked, executor_).size(), 1);
  EXPECT_THAT(links<Close>(asked), IsEmpty());
  EXPECT_THAT(sent<Exited>(asked, kClient), IsEmpty());
  EXPECT_THAT(hear(executor_, Result{run_.task.key, {}}), IsEmpty());
  EXPECT_EQ(sent<Output>(hear(executor_, Output{0, "bye"}), kClient).at(0).job, kPythonJob);

  const Effects gone = handle(LinkDown{executor_});
  EXPECT_FALSE(sent<ExecutorStatus>(gone, kClient).at(0).is_alive);
  EXPECT_EQ(sent<Exited>(gone, kClient).at(0).serial, 5);
}

TEST_F(PythonWorker, KillsADismissedExecutorOnlyAfterItsGrace) {
  const LinkId executor = executor_;
  hear(kClient, CloseJob{kPythonJob});
  const auto tick = [&] {
    hear(kBroker, Ping{});
    return links<Close>(handle(Tick{}));
  };
  for (int ticks = 0; ticks < kGraceTicks; ++ticks) EXPECT_THAT(tick(), IsEmpty());
  EXPECT_THAT(tick(), ElementsAre(executor));
}

TEST_F(PythonWorker, StartsNoLateTaskOfAnIteratorThatWasWoundDown) {
  lease_for(1);
  EXPECT_THAT(links<Dial>(hear(kClient, WatchExits{kPythonJob, 1, 1})), IsEmpty());
  EXPECT_THAT(links<Dial>(lease_for(1)), IsEmpty());
  EXPECT_EQ(links<Dial>(lease_for(2)).size(), 1);
  EXPECT_THAT(sent<Dismiss>(hear(kClient, WatchExits{kPythonJob, 2, 1}), executor_), IsEmpty());
}

TEST_F(PythonWorker, StartsNoExecutorForALaneThatWasClosedBeforeItsLeaseCame) {
  hear(kClient, WatchExits{kPythonJob, 1, 1});
  hear(kClient, CloseLane{kPythonJob, 2});
  const Effects late = lease_for(2);
  EXPECT_THAT(links<Dial>(late), IsEmpty());
  EXPECT_EQ(sent<Finished>(late, kBroker).size(), 1);
}

TEST_F(PythonWorker, OutlivesItsTrainerUntilItsExecutorsHaveExited) {
  const auto exits = [](const Effects& effects) {
    return std::ranges::any_of(
        effects, [](const Effect& effect) { return std::holds_alternative<Exit>(effect); });
  };
  const Effects orphaned = handle(Terminate{});
  EXPECT_EQ(sent<Dismiss>(orphaned, executor_).size(), 1);
  EXPECT_FALSE(exits(orphaned));
  EXPECT_TRUE(exits(handle(LinkDown{executor_})));
}

class SharedWorker : public Worker {
 protected:
  SharedWorker() : Worker(true) {}

  bool exits_within(int ticks) {
    for (; ticks > 0; --ticks) {
      hear(kBroker, Ping{});
      for (const Effect& effect : handle(Tick{})) {
        if (std::holds_alternative<Exit>(effect)) return true;
      }
    }
    return false;
  }

  Effects open(JobId job) { return hear(kClient, OpenJob{job, 1, "", {}, {}, 0, {{"digest", 5}}}); }
};

TEST_F(SharedWorker, OffersAJobOnceItHasItsPartsAndAsksForNoneThatItHas) {
  const Effects opened = open(kJob + 1);
  EXPECT_EQ(sent<Want>(opened, kClient).size(), 1);
  EXPECT_THAT(sent<Offer>(opened, kBroker), IsEmpty());
  EXPECT_EQ(
      sent<Offer>(hear(kClient, Part{kJob + 1, 0, 5, std::make_shared<Memory>()}), kBroker).size(),
      1);

  const Effects again = open(kJob + 2);
  EXPECT_THAT(sent<Want>(again, kClient), IsEmpty());
  EXPECT_EQ(sent<Offer>(again, kBroker).size(), 1);
}

TEST_F(SharedWorker, DrainsUntilItsLastResultHasArrived) {
  const Result result = make_batch();
  EXPECT_EQ(sent<Drain>(handle(Terminate{}), kBroker).size(), 1);
  EXPECT_FALSE(exits_within(10));
  hear(kClient, Release{kJob, result.slot});
  EXPECT_TRUE(exits_within(2));
}

TEST_F(SharedWorker, DoesNotDrainForEver) {
  lease();
  handle(Terminate{});
  EXPECT_FALSE(exits_within(worker::WorkerCore::kDrainLimitTicks));
  EXPECT_TRUE(exits_within(1));
}

// A second job's task is a suspect, and the first job's are its neighbours.
class WorkerWithASuspect : public SharedWorker {
 protected:
  static constexpr TaskKey kSuspect{kJob + 1, 1, 0};

  WorkerWithASuspect() { hear(kClient, OpenJob{kSuspect.job, 2, "another job"}); }

  Effects allow(std::uint32_t lost_workers = kLossesBeforeTrial, bool is_retrial = false) {
    const Task task{.key = kSuspect, .indices = {8, 9}, .lost_workers = lost_workers};
    EXPECT_EQ(sent<WantTrial>(hear(kBroker, Lease{100, task}), kClient).size(), 1);
    return hear(kClient, AllowTrial{kSuspect, true, is_retrial, {{8, "fatal_steps"}}});
  }

  void begin_trial(std::uint32_t lost_workers = kLossesBeforeTrial) {
    ASSERT_EQ(sent<Step>(allow(lost_workers), kClient).size(), 1);
    hear(kClient, Proceed{kSuspect});
    ASSERT_EQ(run_.task.key, kSuspect);
  }

  int ticks_until_trial_ends() {
    int ticks = 1;
    for (; sent<EndTrial>(handle(Tick{}), kClient).empty() && ticks < 1000; ++ticks) {
      hear(kBroker, Ping{});
    }
    return ticks;
  }
};

TEST_F(WorkerWithASuspect, RunsItAloneAndTakesNoStepThatTheClientHasNotNoted) {
  lease();
  const LinkId neighbour = executor_;
  const TaskKey first = run_.task.key;
  EXPECT_THAT(sent<Step>(allow(), kClient), IsEmpty());
  lease();
  EXPECT_EQ(sent<Step>(hear(neighbour, Result{first, {}}), kClient).size(), 1);
  EXPECT_EQ(run_.task.key, first);

  EXPECT_THAT(sent<protocol::Run>(hear(kClient, Proceed{kSuspect}), neighbour), IsEmpty());
  EXPECT_TRUE(run_.is_on_trial);
  EXPECT_EQ(run_.fatal_steps.at(0).index, 8);
  const Effects announced = hear(executor_, Step{kSuspect, 9});
  EXPECT_EQ(sent<Step>(announced, kClient).at(0).step, 9);
  EXPECT_THAT(sent<Proceed>(announced, executor_), IsEmpty());
  EXPECT_EQ(sent<Proceed>(hear(kClient, Proceed{kSuspect}), executor_).size(), 1);

  const Effects ended = hear(executor_, Result{kSuspect, {}});
  EXPECT_EQ(sent<EndTrial>(ended, kClient).size(), 1);
  EXPECT_THAT(sent<protocol::Run>(ended, neighbour), IsEmpty());
  EXPECT_EQ(sent<protocol::Run>(hear(kClient, Proceed{kSuspect}), neighbour).size(), 1);
}

TEST_F(WorkerWithASuspect, LoadsNoOtherJobDuringTheTrial) {
  begin_trial();
  EXPECT_THAT(sent<Want>(open(kJob + 2), kClient), IsEmpty());
  hear(executor_, Result{kSuspect, {}});
  EXPECT_EQ(sent<Want>(hear(kClient, Proceed{kSuspect}), kClient).size(), 1);
}

TEST_F(WorkerWithASuspect, FreesIdleExecutorsMemoryForARetrial) {
  make_batch();
  const LinkId idle = executor_;
  EXPECT_THAT(links<Close>(allow(kLossesBeforeTrial, /*is_retrial=*/true)), ElementsAre(idle));
}

TEST_F(WorkerWithASuspect, EndsTheTrialWhenToldToStop) {
  begin_trial();
  EXPECT_EQ(sent<EndTrial>(handle(Terminate{}), kClient).size(), 1);
  hear(kClient, Proceed{kSuspect});
  const Effects announced = hear(executor_, Step{kSuspect, 9});
  EXPECT_THAT(sent<Step>(announced, kClient), IsEmpty());
  EXPECT_EQ(sent<Proceed>(announced, executor_).size(), 1);
}

TEST_F(WorkerWithASuspect, LetsOthersRunIfItHangsAndWaitsLongerAfterEachLoss) {
  begin_trial(kLossesBeforeTrial + 1);
  lease();
  EXPECT_EQ(ticks_until_trial_ends(), 2 * worker::Trials::kPatienceTicks + 1);
  hear(kClient, Proceed{kSuspect});
  EXPECT_EQ(run_.task.key.job, kJob);
}

TEST_F(WorkerWithASuspect, RunsItWithoutATrialIfANeighbourHangs) {
  lease();
  allow();
  EXPECT_EQ(ticks_until_trial_ends(), worker::Trials::kPatienceTicks + 1);
  hear(kClient, Proceed{kSuspect});
  EXPECT_EQ(run_.task.key, kSuspect);
  EXPECT_FALSE(run_.is_on_trial);
}

}  // namespace
}  // namespace feedline::testing
