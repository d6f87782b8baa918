#pragma once

#include <chrono>
#include <cstddef>
#include <string>

#include "trainer_client/staging/device_api.hpp"

// What the staging checks do to a device, as a trainer would. The same checks are linked once with
// the simulated runtime and once with CUDA.
namespace feedline::rig {

// The device's name. Throws feedline::Error where there is none.
std::string select_device();

// Both only queue the work. `to` is pinned.
void keep_busy(client::StreamHandle stream, std::chrono::milliseconds duration);
void copy_to_host(void* to, const void* from, std::size_t bytes, client::StreamHandle stream);

}  // namespace feedline::rig
