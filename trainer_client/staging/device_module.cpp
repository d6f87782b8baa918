#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "actors/system/host.hpp"
#include "feedline/error.hpp"
#include "trainer_client/staging/cuda_versions.hpp"
#include "trainer_client/staging/device_api.hpp"

namespace feedline::client {

std::shared_ptr<DeviceApi> open_cuda_device(int ordinal) {
  // The tests put their simulated runtime here.
  const char* const stand_in = std::getenv("_FEEDLINE_DEVICE_MODULE");
  const std::filesystem::path path =
      stand_in != nullptr ? stand_in : sys::companion_file("feedline-cuda.so");
  if (!std::filesystem::exists(path)) {
    throw Error(explain_unusable_module("feedline was built without the CUDA Toolkit", "none",
                                        "build it again with nvcc on the PATH"));
  }
  void* const module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* const entry = module != nullptr ? ::dlsym(module, kOpenDeviceSymbol) : nullptr;
  if (entry == nullptr) {
    const char* const cause = ::dlerror();
    throw Error(explain_unusable_module(cause != nullptr ? cause : "it does not load", "unknown",
                                        "install feedline again"));
  }
  return std::shared_ptr<DeviceApi>(reinterpret_cast<OpenDevice>(entry)(ordinal));
}

}  // namespace feedline::client
