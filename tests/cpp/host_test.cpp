#include "actors/system/host.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "actors/system/stream_copy.hpp"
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

// The host has more than one CPU, or the test cannot tell.
TEST(Resources, FollowAContainersCpuRequestOnlyInAPodWithNoLimit) {
  const auto cpus = [](const std::string& membership, const std::string& folder,
                       const std::map<std::string, std::string>& files) {
    const TemporaryFolder root;
    root.write("proc/self/cgroup", membership + "\n");
    const std::string group = "sys/fs/cgroup/" + folder;
    for (const auto& [name, text] : files) root.write(group + name, text);
    return sys::available_resources(root.path()).cpus;
  };
  ::unsetenv("KUBERNETES_SERVICE_HOST");
  const unsigned all = cpus("", "", {});
  const unsigned two = std::min(all, 2U);
  EXPECT_EQ(cpus("1:cpu:/kubepods/burstable/pod1/c", "cpu/", {{"cpu.shares", "1024"}}), 1);
  EXPECT_EQ(cpus("1:cpu:/kubepods/besteffort/pod1/c", "cpu/", {{"cpu.shares", "2"}}), all);
  EXPECT_EQ(cpus("1:cpu:/docker/c", "cpu/", {{"cpu.shares", "1024"}}), all);
  EXPECT_EQ(
      cpus("0::/kubepods.slice/kubepods-pod1.slice/c/job", "kubepods.slice/kubepods-pod1.slice/",
           {{"cpu.weight", "20"}, {"c/cpu.weight", "79"}, {"c/job/cpu.weight", "20"}}),
      two);
  EXPECT_EQ(cpus("0::/", "", {{"cpu.weight", "39"}}), all);

  ::setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1", 1);
  EXPECT_EQ(cpus("0::/", "", {{"cpu.weight", "39"}, {"cpu.max", "max 100000"}}), 1);
  EXPECT_EQ(cpus("0::/", "", {{"cpu.weight", "39"}, {"cpu.max", "200000 100000"}}), two);
  EXPECT_EQ(cpus("0::/job", "", {{"cpu.weight", "1"}, {"job/cpu.weight", "20"}}), all);
  ::unsetenv("KUBERNETES_SERVICE_HOST");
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

TEST(StreamCopy, CopiesAnyLengthToAnyAddressAndNothingElse) {
  std::vector<std::byte> source(1400);
  for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(1 + i % 251);
  for (std::size_t length = 0; length <= source.size(); length += 7) {
    for (std::size_t offset = 0; offset < 64; offset += 5) {
      std::vector<std::byte> target(offset + length + 64);
      std::vector<std::byte> expected = target;
      std::copy_n(source.data(), length, expected.data() + offset);
      sys::stream_copy(target.data() + offset, {source.data(), length});
      ASSERT_TRUE(target == expected) << length << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace feedline::testing
