#include "actors/system/host.hpp"

#include <gtest/gtest.h>

#include "tests/cpp/support/images.hpp"

namespace feedline::testing {
namespace {

TEST(Resources, FollowTheTightestAncestorInCgroupVersion2) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "max\n");
  root.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pod/container/memory.max", "1048576\n");
  EXPECT_EQ(sys::available_resources(root.path()).cpus, 1);
  EXPECT_EQ(sys::available_resources(root.path()).memory_bytes, 1048576);
}

TEST(Resources, FollowCgroupVersion1EvenWhenAContainerHidesThePath) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2097152\n");
  EXPECT_EQ(sys::available_resources(root.path()).cpus, 1);
  EXPECT_EQ(sys::available_resources(root.path()).memory_bytes, 2097152);
}

TEST(Resources, AreDividedAmongRanksOnlyOnce) {
  EXPECT_EQ((sys::Resources{96, 96}.cpus_for_one_of(8)), 12);
  EXPECT_EQ((sys::Resources{12, 96}.cpus_for_one_of(8)), 12);  // Bound by the launcher.
  EXPECT_EQ((sys::Resources{2, 96}.cpus_for_one_of(1)), 2);
  EXPECT_EQ((sys::Resources{2, 2}.cpus_for_one_of(8)), 1);
}

TEST(Resources, IgnoreLimitsThatAreNone) {
  const TemporaryFolder root;
  const sys::Resources unlimited = sys::available_resources(root.path());
  root.write("proc/self/cgroup", "1:cpu:/\n4:memory:/\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(sys::available_resources(root.path()).cpus, unlimited.cpus);
  EXPECT_EQ(sys::available_resources(root.path()).memory_bytes, unlimited.memory_bytes);
}

}  // namespace
}  // namespace feedline::testing
