#pragma once

#include <dlfcn.h>

#include <string>

// For the message of a CUDA module that cannot serve. CUDA numbers 12.4 as 12040.
namespace feedline::client {

inline std::string cuda_version_text(int version) {
  return "CUDA " + std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// The newest CUDA that the driver serves, or 0 if there is no driver. It initialises nothing.
inline int cuda_driver_version() {
  void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver != nullptr ? ::dlsym(driver, "cuDriverGetVersion") : nullptr;
  int version = 0;
  if (function != nullptr) reinterpret_cast<int (*)(int*)>(function)(&version);
  return version;
}

// `runtime` is the version of the module's runtime, or what is known in its place.
inline std::string explain_unusable_module(const std::string& cause, const std::string& runtime,
                                           const std::string& remedy) {
  const int driver = cuda_driver_version();
  return "feedline's CUDA module cannot be used: " + cause +
         " (driver: " + (driver != 0 ? cuda_version_text(driver) : "none") +
         "; module's runtime: " + runtime + "); " + remedy + ", or leave `device` out";
}

}  // namespace feedline::client
