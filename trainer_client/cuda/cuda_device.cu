#include <cuda_runtime.h>
#include <dlfcn.h>

#include <algorithm>
#include <string>

#include "feedline/error.hpp"
#include "trainer_client/staging/cuda_versions.hpp"
#include "trainer_client/staging/device_api.hpp"

namespace feedline::client {
namespace {

constexpr unsigned kThreadsPerBlock = 256;
constexpr std::uint64_t kMaxBlocks = 1024;

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, unless it is one that ends the context.
  throw Error(std::string("CUDA failed while ") + action + ": " + cudaGetErrorString(status));
}

// For a failure that shows this module to be of no use here, though the framework may do well.
void check_usable(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const char* remedy = "check nvidia-smi and CUDA_VISIBLE_DEVICES";
  if (cuda_driver_version() == 0) {
    remedy = "install the NVIDIA driver";
  } else if (status == cudaErrorInsufficientDriver || status == cudaErrorUnsupportedPtxVersion) {
    remedy = "upgrade the driver or build feedline with an older CUDA Toolkit";
  } else if (status == cudaErrorNoKernelImageForDevice ||
             status == cudaErrorInvalidDeviceFunction) {
    remedy = "build feedline with this GPU in CMAKE_CUDA_ARCHITECTURES";
  }
  throw Error(explain_unusable_module(cudaGetErrorString(status), cuda_version_text(CUDART_VERSION),
                                      remedy));
}

__global__ void normalize_kernel(const __grid_constant__ NormalizeLaunch launch) {
  __shared__ std::uint32_t table[NormalizeLaunch::kTableSize];
  for (int i = threadIdx.x; i < NormalizeLaunch::kTableSize; i += blockDim.x)
    table[i] = launch.table[i];
  __syncthreads();
  normalize_share(launch, table, std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x,
                  std::uint64_t{gridDim.x} * blockDim.x);
}

template <class Function>
Function* driver_function(const char* name) {
  void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver != nullptr ? ::dlsym(driver, name) : nullptr;
  if (function == nullptr) throw Error(std::string("the NVIDIA driver lacks ") + name);
  return reinterpret_cast<Function*>(function);
}

class CudaDevice : public DeviceApi {
 public:
  // It loads the kernel now, so that a GPU with no image of it is found before the first batch.
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {
    cudaFuncAttributes attributes{};
    check_usable(call([&] { return cudaFuncGetAttributes(&attributes, normalize_kernel); }));
  }

  int ordinal() const override { return ordinal_; }

  StreamHandle create_stream() override {
    cudaStream_t stream = nullptr;
    check(call(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking), "creating a stream");
    return stream;
  }
  void destroy_stream(StreamHandle stream) noexcept override {
    call(cudaStreamDestroy, as_stream(stream));
  }
  void synchronize(StreamHandle stream) noexcept override {
    call(cudaStreamSynchronize, as_stream(stream));
  }

  EventHandle create_event() override {
    cudaEvent_t event = nullptr;
    check(call(cudaEventCreateWithFlags, &event, cudaEventDisableTiming | cudaEventBlockingSync),
          "creating an event");
    return event;
  }
  void destroy_event(EventHandle event) noexcept override {
    call(cudaEventDestroy, as_event(event));
  }
  void record(EventHandle event, StreamHandle stream) override {
    check(call(cudaEventRecord, as_event(event), as_stream(stream)),
          "recording an event (is the stream on the loader's device?)");
  }
  void make_wait(StreamHandle stream, EventHandle event) override {
    check(call(cudaStreamWaitEvent, as_stream(stream), as_event(event), 0U),
          "ordering two streams");
  }
  bool has_happened(EventHandle event) override {
    const cudaError_t status = call(cudaEventQuery, as_event(event));
    if (status == cudaErrorNotReady) {
      cudaGetLastError();
      return false;
    }
    check(status, "querying an event");
    return true;
  }
  void wait_for(EventHandle event) override {
    check(call(cudaEventSynchronize, as_event(event)), "waiting for a copy");
  }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    check(call([&] { return cudaMalloc(&memory, bytes); }), "allocating device memory");
    return memory;
  }
  void free(void* memory) noexcept override {
    call(cudaDeviceSynchronize);  // cudaFree does this in practice, but does not promise to.
    call(cudaFree, memory);
  }
  void* allocate_pinned(std::size_t bytes) override {
    void* memory = nullptr;
    check(call([&] { return cudaMallocHost(&memory, bytes); }), "allocating pinned memory");
    return memory;
  }
  void free_pinned(void* memory) noexcept override { call(cudaFreeHost, memory); }
  bool pin(void* memory, std::size_t bytes) override {
    if (call(cudaHostRegister, memory, bytes, cudaHostRegisterDefault) == cudaSuccess) return true;
    cudaGetLastError();
    return false;
  }
  void unpin(void* memory) noexcept override { call(cudaHostUnregister, memory); }

  void copy_to_host(void* to, const void* from, std::size_t bytes, StreamHandle stream) override {
    check(call(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToHost, as_stream(stream)),
          "copying a batch to the host");
  }
  void copy_to_device(void* to, const void* from, std::size_t bytes, StreamHandle stream) override {
    check(call(cudaMemcpyAsync, to, from, bytes, cudaMemcpyHostToDevice, as_stream(stream)),
          "copying a batch");
  }
  void normalize(const NormalizeLaunch& launch, StreamHandle stream) override {
    const auto blocks =
        static_cast<unsigned>(std::min(launch.count / kThreadsPerBlock + 1, kMaxBlocks));
    void* arguments[] = {const_cast<NormalizeLaunch*>(&launch)};
    check(call([&] {
            return cudaLaunchKernel(normalize_kernel, blocks, kThreadsPerBlock, arguments, 0,
                                    as_stream(stream));
          }),
          "normalising a batch");
  }

 private:
  // Restores the thread's context through the driver. Doing so with cudaSetDevice would create a
  // context on device 0 for every thread that had none.
  //
  // While the trainer captures a CUDA graph, CUDA by default lets any call that waits spoil it,
  // such as those of a loader that is collected just then. None of ours waits for that graph.
  struct Current {
    explicit Current(const CudaDevice& owner) : device(owner) {
      device.get_context_(&previous);
      status = cudaSetDevice(device.ordinal_);
      cudaThreadExchangeStreamCaptureMode(&capture_mode);
    }
    ~Current() {
      cudaThreadExchangeStreamCaptureMode(&capture_mode);
      device.set_context_(previous);
    }

    const CudaDevice& device;
    void* previous = nullptr;
    cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeRelaxed;
    cudaError_t status;
  };

  template <class Function, class... Arguments>
  cudaError_t call(Function function, Arguments... arguments) const {
    const Current current(*this);
    return current.status != cudaSuccess ? current.status : function(arguments...);
  }

  static cudaStream_t as_stream(StreamHandle stream) { return static_cast<cudaStream_t>(stream); }
  static cudaEvent_t as_event(EventHandle event) { return static_cast<cudaEvent_t>(event); }

  int ordinal_;
  int (*get_context_)(void**) = driver_function<int(void**)>("cuCtxGetCurrent");
  int (*set_context_)(void*) = driver_function<int(void*)>("cuCtxSetCurrent");
};

}  // namespace

extern "C" FEEDLINE_API DeviceApi* feedline_open_device(int ordinal) {
  int count = 0;
  check_usable(cudaGetDeviceCount(&count));
  if (ordinal == kCurrentDevice) check(cudaGetDevice(&ordinal), "finding the current device");
  if (ordinal >= count) {
    throw Error("there is no device cuda:" + std::to_string(ordinal) + "; this process sees " +
                std::to_string(count) + " GPU(s)");
  }
  return new CudaDevice(ordinal);
}

}  // namespace feedline::client
