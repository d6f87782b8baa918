#include "trainer_client/monitoring/report.hpp"

#include <gmock/gmock.h>

#include "trainer_client/monitoring/monitor.hpp"

// Verdicts on made-up timings.
namespace feedline::client {
namespace {

using ::testing::HasSubstr;

class Report : public ::testing::Test {
 protected:
  Report() { settings_.cpus = 4; }

  // Twenty batches of ten samples, for which the trainer has waited half of its time.
  std::string after(TaskCost usual, std::optional<TaskCost> odd = {}) {
    usual.batches = 1;
    usual.samples = 10;
    std::deque<TaskCost> recent(20, usual);
    if (odd) recent.back() = *odd;
    Meters meters;
    for (const TaskCost& cost : recent) meters.count(cost);
    meters.count_storage(storage_);
    meters.batches = 20;
    meters.samples = 200;
    meters.first_wait_seconds = 60;
    meters.wait_seconds = 60 + waited_;
    meters.trainer_seconds = 1;
    return write_report(meters, recent, settings_, settings_.executors, workload_);
  }

  Settings settings_{{.num_workers = 2, .prefetch_bytes = 100'000'000}, 0};
  Workload workload_;
  StorageWork<std::uint64_t> storage_;
  double waited_ = 1;
};

TEST_F(Report, ATrainerThatHardlyWaitsAfterItsFirstBatchIsTheLimit) {
  waited_ = 0.05;
  EXPECT_THAT(after({.seconds = 0.1}), HasSubstr("The limit is the trainer"));
  waited_ = 0.06;
  EXPECT_THAT(after({.seconds = 0.1}), HasSubstr("The limit is the dataset's code"));
}

TEST_F(Report, ItNamesASettingThatHoldsExecutorsBack) {
  EXPECT_THAT(
      after({.bytes = 60'000'000, .seconds = 0.1}),
      HasSubstr("prefetch_bytes: 100000000 bytes hold 1 batch(es), too few for 2 executors. "
                "Raise it to 240000000"));
  settings_.executors = 0;
  EXPECT_THAT(after({.seconds = 0.1}), HasSubstr("The limit is num_workers=0"));
}

TEST_F(Report, BusyExecutorsAreToGetTheFreeCoresAndThenMoreCores) {
  EXPECT_THAT(after({.seconds = 0.1}),
              HasSubstr("code, on 2 executor(s). Raise num_workers to 4."));
  workload_.is_stream = true;
  EXPECT_THAT(after({.seconds = 0.1}), HasSubstr("to 4, and have the stream split itself"));
  workload_ = {.is_native = true};
  settings_.executors = 4;
  EXPECT_THAT(after({.seconds = 0.1}),
              HasSubstr("decoding, on 4 executor(s). This rank has 4 core(s): add cores. If it"));
}

TEST_F(Report, ARemoteStoreIsTheLimitSoonerThanADiskAndItsTrafficIsGiven) {
  const TaskCost cost{.seconds = 0.1, .files = {.read_seconds = 0.03}};
  EXPECT_THAT(after(cost), HasSubstr("The limit is the dataset's code"));
  storage_ = {.bytes = 620'000'000, .requests = 90, .retries = 4};
  EXPECT_THAT(after(cost),
              HasSubstr("30% of their time waiting for the store. It has given 620 MB, "
                        "10 MB a second, in 90 requests, of which 4 were retries"));
  EXPECT_THAT(after(cost), HasSubstr("give the source a cache_dir"));
  storage_.cache_misses = 1;
  EXPECT_THAT(after(cost), HasSubstr("let cache_dir_bytes hold"));
}

TEST_F(Report, EverySourceMayBeLimitedByStorageSlowSamplesOrTheTransfer) {
  for (const bool is_native : {false, true}) {
    workload_.is_native = is_native;
    EXPECT_THAT(after({.seconds = 0.1, .files = {.read_seconds = 0.07}}),
                HasSubstr("storage: executors spend 70% of their time reading"));
    EXPECT_THAT(after({.bytes = 16'000'000, .seconds = 0.1, .transfer_seconds = 0.06}),
                HasSubstr("transfer: executors spend 60% of their time stacking and packing "
                          "batches of 16 MB"));
    EXPECT_THAT(after({.seconds = 0.1}, TaskCost{1, 10, 0, 2.1, 0, {}, 2, "37"}),
                HasSubstr("slow samples: 1 of the last 200 took 50% of the executors' time. The "
                          "slowest, sample 37, took 2.00 s, and the usual is 10.00 ms"));
    EXPECT_THAT(after({.seconds = 0.1}, TaskCost{1, 10, 0, 0.6, 0, {}, 0.5, "37"}),
                HasSubstr("on 2 executor(s)"));
  }
}

TEST_F(Report, APoolWhoseExecutorsIdleIsLimitedByTheNetwork) {
  settings_.pool.emplace();
  EXPECT_THAT(after({.seconds = 0.1}), HasSubstr("the network, other trainers or a few slow"));
  EXPECT_THAT(after({.seconds = 0.15}), HasSubstr("Add workers to the pool."));
}

TEST_F(Report, AStageThatIsWaitedForIsNamed) {
  workload_.slowest_stage = "on_workers(mix)";
  EXPECT_THAT(after({.seconds = 0.1}), HasSubstr("The limit is on_workers(mix). Speed it up"));
}

TEST_F(Report, QuickBatchesShareATaskOnlyOnceManyHaveBeenQuick) {
  Monitor monitor(settings_);
  for (int i = 0; i < 127; ++i) monitor.count({1, 8, 1000, 0.0002});
  EXPECT_EQ(monitor.batches_per_task(), 1);
  monitor.count({1, 8, 1000, 0.0002});
  EXPECT_EQ(monitor.batches_per_task(), 15);
  monitor.count({1, 8, 1000, 0.1});
  EXPECT_EQ(monitor.batches_per_task(), 1);
}

TEST_F(Report, ATasksBytesAreFewerWithManyExecutorsOrAPoolOrLittleRoom) {
  const auto batches_per_task = [&] {
    Monitor monitor(settings_);
    for (int i = 0; i < 128; ++i) monitor.count({1, 8, 1'000'000, 0.00005});
    return monitor.batches_per_task();
  };
  EXPECT_EQ(batches_per_task(), 12);
  settings_.prefetch_bytes = 1ULL << 32U;
  EXPECT_EQ(batches_per_task(), 25);
  settings_.executors = 32;
  EXPECT_EQ(batches_per_task(), 4);
  settings_.executors = 2;
  settings_.pool.emplace();
  EXPECT_EQ(batches_per_task(), 4);
}

}  // namespace
}  // namespace feedline::client
