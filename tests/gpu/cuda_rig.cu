#include <cuda_runtime.h>

#include "feedline/error.hpp"
#include "tests/gpu/rig.hpp"

namespace feedline::rig {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw Error(cudaGetErrorString(status));
}

__device__ unsigned long long nanoseconds() {
  unsigned long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void spin(unsigned long long duration_ns) {
  const unsigned long long start = nanoseconds();
  while (nanoseconds() - start < duration_ns) __nanosleep(1000);
}

}  // namespace

std::string select_device() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0));
  return properties.name;
}

void keep_busy(client::StreamHandle stream, std::chrono::milliseconds duration) {
  spin<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(std::chrono::nanoseconds(duration).count());
  check(cudaGetLastError());
}

void copy_to_host(void* to, const void* from, std::size_t bytes, client::StreamHandle stream) {
  check(
      cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, static_cast<cudaStream_t>(stream)));
}

}  // namespace feedline::rig
