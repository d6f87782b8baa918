#include <gmock/gmock.h>

#include "tests/cpp/support/effects.hpp"
#include "trainer_client/core/client_core.hpp"

namespace feedline::testing {
namespace {

using namespace protocol;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr JobId kJob = 7;
constexpr Incarnation kFirst = 1;
constexpr Incarnation kSecond = 2;

class SharedClient : public ::testing::Test {
 protected:
  SharedClient() {
    tick();
    Effects out;
    core_.open_job({{kJob, 4, ""}, 1000, 1}, out);
  }

  // Keeps track of the newest link to each endpoint.
  Effects handle(Event event) {
    Effects out;
    core_.handle(std::move(event), out);
    for (const Effect& effect : out) {
      if (const auto* dial = std::get_if<Dial>(&effect)) links_[dial->endpoint] = dial->link;
    }
    return out;
  }
  Effects tick() { return handle(Tick{}); }
  Effects hear(const std::string& endpoint, Message message) {
    return handle(Received{links_.at(endpoint), std::move(message)});
  }
  Effects lose(const std::string& endpoint, LinkDown loss = {}) {
    loss.link = links_.extract(endpoint).mapped();
    return handle(loss);
  }

  void list_two() {
    hear("broker", Roster{{{kFirst, "1", 1}, {kSecond, "2", 1}}});
    hear("1", Ping{});
    hear("2", Ping{});
  }

  std::vector<Task> submitted(const Effects& effects) {
    std::vector<Task> tasks;
    for (const Submit& submit : sent<Submit>(effects, links_.at("broker"))) {
      tasks.insert(tasks.end(), submit.tasks.begin(), submit.tasks.end());
    }
    return tasks;
  }

  Task start_lane() {
    Effects out;
    core_.supply(core_.start_supplied(kJob, 2), {}, out);
    return submitted(out).at(0);
  }

  static long notices(const Effects& effects) {
    return std::ranges::count_if(
        effects, [](const Effect& one) { return std::holds_alternative<Notice>(one); });
  }

  client::ClientCore core_{{100, "broker", "trainer", true}};
  std::map<std::string, LinkId> links_;
};

TEST_F(SharedClient, SpreadsLanesAndKeepsThemInPlaceThroughABrokersRestart) {
  list_two();
  const Incarnation first = start_lane().worker;
  const Incarnation second = start_lane().worker;
  EXPECT_THAT((std::set{first, second}), ElementsAre(kFirst, kSecond));

  lose("broker");
  const std::vector<Task> again = submitted(tick());
  EXPECT_EQ(again.at(0).worker, first);
  EXPECT_EQ(again.at(1).worker, second);
  hear("broker", Roster{{{kFirst, "1", 1}}});
  EXPECT_THAT(submitted(tick()), IsEmpty());
}

TEST_F(SharedClient, RefusesALanesBatchFromAnExecutorThatAStaleTaskHasOpened) {
  list_two();
  Task task = start_lane();
  const auto is_refused = [&](std::uint64_t executor) {
    Result result{task.key, {}};
    result.outcome.lane_opener = executor;
    hear(std::to_string(task.worker), result);
    Effects out;
    const auto delivery = core_.take(task.key.iterator, out);
    core_.supply(task.key.iterator, {}, out);
    task = submitted(out).at(0);
    return delivery && delivery->outcome.error;
  };
  EXPECT_FALSE(is_refused(5));
  EXPECT_FALSE(is_refused(5));
  EXPECT_TRUE(is_refused(6));
}

TEST_F(SharedClient, MovesALaneWhoseWorkerHasGoneAndIgnoresThatWorkersLateResult) {
  list_two();
  const Task task = start_lane();
  hear("broker", WorkerLeft{task.worker});
  std::vector<Task> moved;
  for (int ticks = 0; ticks < kSilenceLimitTicks && moved.empty(); ++ticks)
    moved = submitted(tick());
  EXPECT_EQ(moved.at(0).worker, kFirst + kSecond - task.worker);

  hear(std::to_string(task.worker), Result{task.key, {}});
  EXPECT_EQ(core_.depths(kJob).ready, 0);
  hear(std::to_string(moved.at(0).worker), Result{task.key, {}});
  EXPECT_EQ(core_.depths(kJob).ready, 1);
}

TEST_F(SharedClient, TurnsToTheRelayAndSaysSoOnce) {
  hear("broker", Roster{{{kFirst, "1", 1}, {kSecond, "2", 1}}});
  lose("1");
  lose("2");
  tick();
  EXPECT_EQ(notices(hear("relay://1", Ping{})), 1);
  EXPECT_EQ(notices(hear("relay://2", Ping{})), 0);
}

TEST_F(SharedClient, AWorkerThatWasOnlyStoppedIsNotLeftOnTheRelay) {
  list_two();
  lose("1");
  tick();
  lose("1");
  tick();
  EXPECT_EQ(notices(hear("relay://1", Ping{})), 0);
  tick();
  EXPECT_TRUE(links_.contains("1"));
}

TEST_F(SharedClient, KeepsToAFewOfManyWorkers) {
  Roster roster;
  for (Incarnation id = 1; id <= 500; ++id) roster.workers.push_back({id, std::to_string(id), 1});
  EXPECT_THAT(links<Dial>(hear("broker", roster)), SizeIs(client::WorkerLinks::kMaxLinks));
  EXPECT_THAT(links<Close>(tick()), IsEmpty());
}

TEST_F(SharedClient, ABatchOutsideItsBytesCostsTheWorkerItsLinkAndIsStillAwaited) {
  list_two();
  Effects out;
  core_.start(kJob, {.size = 1, .batch_size = 1}, {}, out);
  Result result{submitted(out).at(0).key, {}, 1, std::make_shared<Memory>()};
  result.outcome.bytes = 4;
  result.outcome.tensors = {{DType::kInt64, {1}, 0}};
  EXPECT_THAT(links<Close>(hear("1", result)), ElementsAre(links_.at("1")));
  EXPECT_EQ(core_.depths(kJob).ready, 0);
}

TEST_F(SharedClient, NamesWhatIsWrongWithThePool) {
  for (int ticks = 0; ticks < Uplink::kPatienceTicks; ++ticks) tick();
  EXPECT_THAT(core_.outage().value().message, HasSubstr("cannot reach the broker"));
  hear("broker", Roster{});
  EXPECT_THAT(core_.outage().value().message, HasSubstr("has no workers"));
  hear("broker", WorkerJoined{kFirst, "1", 1});
  EXPECT_FALSE(core_.outage());
  lose("1");
  tick();
  lose("relay://1", {.reason = "it is far"});
  EXPECT_THAT(core_.outage().value().message, HasSubstr("it is far"));
  EXPECT_FALSE(core_.outage().value().is_permanent);
  lose("broker", {.reason = "upgrade feedline here", .refused = true});
  EXPECT_THAT(core_.outage().value().message, HasSubstr("upgrade feedline here"));
  EXPECT_TRUE(core_.outage().value().is_permanent);
}

TEST_F(SharedClient, GivesUpOnlyAKeyThatHasNeverWorked) {
  const auto is_permanent_after_lockouts = [&] {
    for (int tries = 0; tries < 10; ++tries) {
      lose("broker", {.locked_out = true});
      tick();
    }
    return core_.outage().value().is_permanent;
  };
  EXPECT_TRUE(is_permanent_after_lockouts());
  hear("broker", Roster{});
  EXPECT_FALSE(is_permanent_after_lockouts());
}

// One task, which one worker after another tries.
class ClientWithASuspect : public SharedClient {
 protected:
  ClientWithASuspect() {
    hear("broker", Roster{});
    Effects out;
    core_.supply(core_.start_supplied(kJob, 0), {}, out);
    key_ = submitted(out).at(0).key;
  }

  std::string endpoint() const { return std::to_string(worker_); }
  void join(Incarnation worker) {
    hear("broker", WorkerJoined{worker, std::to_string(worker), 1});
    hear(std::to_string(worker), Ping{});
  }

  Effects pass(int ticks) {
    Effects all;
    for (; ticks > 0; --ticks) {
      std::ranges::move(tick(), std::back_inserter(all));
      hear("broker", Ping{});
    }
    return all;
  }

  // A new worker asks for a trial, and goes as far as the step. Gives what it was told to leave
  // out.
  std::vector<Failure> try_to(std::optional<std::uint64_t> step) {
    join(++worker_);
    hear(endpoint(), Loaded{kJob});
    const auto terms = sent<AllowTrial>(hear(endpoint(), WantTrial{key_}), links_.at(endpoint()));
    EXPECT_EQ(sent<Proceed>(hear(endpoint(), Step{key_, step}), links_.at(endpoint())).size(), 1);
    return terms.at(0).fatal_steps;
  }

  void die() {
    lose(endpoint());
    hear("broker", WorkerLeft{worker_});
    pass(client::WorkerDeaths::kAbsenceTicks);
  }

  void die_at(std::initializer_list<std::uint64_t> steps) {
    for (const std::uint64_t step : steps) {
      EXPECT_THAT(try_to(step), IsEmpty());
      die();
    }
  }

  std::string error() {
    Effects out;
    const auto delivery = core_.take(key_.iterator, out);
    return delivery ? delivery->outcome.error.value().message : "";
  }

  TaskKey key_;
  Incarnation worker_ = 0;
};

TEST_F(ClientWithASuspect, BlamesAStepAfterThreeDeathsInARowThere) {
  die_at({4, 4, 5, 5, 5});
  const std::vector<Failure> fatal_steps = try_to(6);
  EXPECT_EQ(fatal_steps.at(0).index, 5);
  EXPECT_THAT(fatal_steps.at(0).message, HasSubstr("raise the workers' memory limit"));
  EXPECT_THAT(fatal_steps, SizeIs(1));
}

TEST_F(ClientWithASuspect, WantsMoreProofWhileWorkersDieByChance) {
  for (int deaths = 0; deaths < 5; ++deaths) {
    join(++worker_);
    die();
  }
  die_at({5, 5, 5, 5, 5});
  EXPECT_THAT(try_to(6), SizeIs(1));
}

TEST_F(ClientWithASuspect, BlamesNothingForWorkersThatWereToldToStop) {
  for (std::size_t tries = 0; tries <= client::Trials::kMaxLosses; ++tries) {
    EXPECT_THAT(try_to(5), IsEmpty());
    hear(endpoint(), EndTrial{key_});
    die();
  }
  EXPECT_EQ(error(), "");
}

TEST_F(ClientWithASuspect, BlamesNothingForWorkersThatComeBack) {
  for (std::size_t tries = 0; tries <= client::Trials::kMaxLosses; ++tries) {
    die_at({5});
    join(worker_);
  }
  EXPECT_EQ(error(), "");
}

TEST_F(ClientWithASuspect, WaitsForWorkersToFindANewBroker) {
  die_at({5, 5});
  try_to(5);
  lose(endpoint());  // As a relayed link is, with its broker.
  lose("broker");
  pass(kSilenceLimitTicks - 1);
  join(worker_);
  pass(kSilenceLimitTicks);
  EXPECT_THAT(try_to(5), IsEmpty());
}

TEST_F(ClientWithASuspect, BlamesNoSampleForWorkersThatFallSilentButDoesNotTryForEver) {
  for (std::size_t tries = 0; tries < client::Trials::kMaxLosses; ++tries) {
    EXPECT_EQ(error(), "");
    EXPECT_THAT(try_to(5), IsEmpty());
    pass(kSilenceLimitTicks);
    die();
  }
  EXPECT_THAT(error(), HasSubstr("hosts and network"));
}

TEST_F(ClientWithASuspect, AllowsNoTrialUntilItKnowsHowTheLastOneEnded) {
  try_to(5);
  join(99);
  const LinkId next = links_.at("99");
  EXPECT_THAT(sent<AllowTrial>(hear("99", WantTrial{key_}), next), IsEmpty());
  lose(endpoint());
  hear("broker", WorkerLeft{worker_});
  EXPECT_THAT(sent<AllowTrial>(pass(client::WorkerDeaths::kAbsenceTicks - 1), next), IsEmpty());
  EXPECT_TRUE(sent<AllowTrial>(pass(1), next).at(0).is_retrial);
}

TEST_F(ClientWithASuspect, GivesUpTheBatchIfEverySampleIsFatal) {
  for (std::uint64_t step = 0; error().empty(); ++step) {
    ASSERT_LE(step, client::Trials::kMaxFatalStepsInARow);
    for (int deaths = step == 0 ? 3 : 2; deaths > 0; --deaths) {
      EXPECT_THAT(try_to(step), SizeIs(step));
      die();
    }
  }
}

TEST_F(ClientWithASuspect, SkipsAnyNumberOfFatalSamplesThatHaveGoodOnesBetweenThem) {
  for (std::uint64_t fatal = 0; fatal < client::Trials::kMaxFatalStepsInARow + 3; ++fatal) {
    for (int deaths = fatal == 0 ? 3 : 2; deaths > 0; --deaths) {
      ASSERT_THAT(try_to(2 * fatal), SizeIs(fatal));
      hear(endpoint(), Step{key_, 2 * fatal + 1});
      die();
    }
    ASSERT_EQ(error(), "");
  }
}

// The count is what makes the next worker's trial longer.
TEST_F(ClientWithASuspect, CountsAWorkerThatDiesLoadingAfterItsTrialHasRunOut) {
  for (std::uint32_t losses = 0; losses < kLossesBeforeTrial + 3; ++losses) {
    const Effects out = hear("broker", WorkerJoined{++worker_, std::to_string(worker_), 1});
    hear(endpoint(), Ping{});
    EXPECT_EQ(sent<OpenJob>(out, links_.at(endpoint())).at(0).lost_workers, losses);
    if (losses >= kLossesBeforeTrial) {
      hear(endpoint(), WantTrial{loading_of(kJob)});
      hear(endpoint(), Step{loading_of(kJob)});
      hear(endpoint(), EndTrial{loading_of(kJob)});
    }
    die();
  }
}

TEST_F(ClientWithASuspect, SpendsOneWorkerOnEachLaterTaskOfAJobWhoseExecutorsCannotStart) {
  for (const int deaths : {3, 1}) {
    for (int death = 0; death < deaths; ++death) {
      try_to(std::nullopt);
      die();
    }
    EXPECT_THAT(error(), HasSubstr("started an executor"));
    Effects out;
    core_.supply(key_.iterator, {}, out);
    EXPECT_EQ(submitted(out).at(0).lost_workers, kLossesBeforeTrial);
    ++key_.number;
  }
}

TEST_F(ClientWithASuspect, CountsALossForABrokerThatDiedWithTheWorker) {
  for (std::uint32_t losses = 1; losses <= kLossesBeforeTrial; ++losses) {
    join(++worker_);
    lose(endpoint());
    lose("broker");
    tick();
    lose("broker");
    EXPECT_EQ(submitted(tick()).at(0).lost_workers, losses);
    pass(2);
  }
}

TEST_F(ClientWithASuspect, FailsAJobWhoseLoadingEndsWorkersUnlessOneHasLoadedIt) {
  const auto lost_workers_at_opening = [&] {
    const Effects out = hear("broker", WorkerJoined{++worker_, std::to_string(worker_), 1});
    hear(endpoint(), Ping{});
    return sent<OpenJob>(out, links_.at(endpoint())).at(0).lost_workers;
  };
  join(99);
  hear("99", Loaded{kJob});
  EXPECT_EQ(lost_workers_at_opening(), 0);
  die();
  lose("99");
  hear("broker", WorkerLeft{99});
  for (std::uint32_t losses = 0; error().empty(); ++losses) {
    ASSERT_LT(losses, 8);
    EXPECT_EQ(lost_workers_at_opening(), losses);
    if (losses >= kLossesBeforeTrial) {
      hear(endpoint(), WantTrial{loading_of(kJob)});
      hear(endpoint(), Step{loading_of(kJob)});
    }
    die();
  }
  const Effects out = hear("broker", WorkerJoined{100, "100", 1});
  EXPECT_THAT(sent<OpenJob>(out, links_.at("100")), IsEmpty());
}

}  // namespace
}  // namespace feedline::testing
