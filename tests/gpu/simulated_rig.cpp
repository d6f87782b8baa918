#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <thread>

#include "tests/gpu/rig.hpp"
#include "tests/gpu/simulated_cuda.hpp"

namespace feedline::rig {

std::string select_device() {
  const auto module =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("libsimulated_cuda.so");
  ::setenv("_FEEDLINE_DEVICE_MODULE", module.c_str(), 0);
  return "a simulated device, which is not a GPU";
}

void keep_busy(client::StreamHandle stream, std::chrono::milliseconds duration) {
  simulated_cuda::enqueue(stream, [duration] { std::this_thread::sleep_for(duration); });
}

void copy_to_host(void* to, const void* from, std::size_t bytes, client::StreamHandle stream) {
  simulated_cuda::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

}  // namespace feedline::rig
