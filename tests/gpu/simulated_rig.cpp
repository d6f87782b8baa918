#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <thread>

#include "tests/gpu/rig.hpp"
#include "tests/gpu/simulated_cuda.hpp"

namespace feedline::rig {
namespace {

// A race fails the test in which it was queued.
struct RaceCheck : ::testing::EmptyTestEventListener {
  void OnTestEnd(const ::testing::TestInfo& /*test*/) override {
    EXPECT_EQ(simulated_cuda::take_races(), "");
  }
};

}  // namespace

std::string select_device() {
  static std::once_flag once;
  std::call_once(once,
                 [] { ::testing::UnitTest::GetInstance()->listeners().Append(new RaceCheck); });
  const auto module =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("libsimulated_cuda.so");
  ::setenv("_FEEDLINE_DEVICE_MODULE", module.c_str(), 0);
  return "a simulated device, which is not a GPU";
}

void keep_busy(client::StreamHandle stream, std::chrono::milliseconds duration) {
  simulated_cuda::enqueue(stream, [duration] { std::this_thread::sleep_for(duration); });
}

void copy_to_host(void* to, const void* from, std::size_t bytes, client::StreamHandle stream) {
  simulated_cuda::copy_in_kernel(to, from, bytes, stream);
}

}  // namespace feedline::rig
