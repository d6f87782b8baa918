#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <string_view>

#include "actors/system/segment.hpp"
#include "trainer_client/monitoring/monitor.hpp"

// Carries objects, text, arrays and exceptions between C++ and Python.
namespace feedline::python {

namespace nb = nanobind;

// A loader's settings and metrics, with which Python opens jobs.
struct LoaderContext {
  client::Settings settings;
  std::shared_ptr<client::Monitor> monitor;
};

// The memory of a task's result or input.
struct Slot {
  std::shared_ptr<sys::Segment> segment;
  std::shared_ptr<void> loan = {};  // A result's slot is reused once this has gone.
};

// An owner of `object` that any thread may drop, with or without the GIL.
std::shared_ptr<void> share(nb::object object);

nb::object message_text(std::string_view message);
nb::object file_name(std::string_view bytes);  // As os.fsdecode() gives.

std::string to_string(const nb::bytes& bytes);
std::vector<std::string> to_strings(const std::vector<nb::bytes>& items);

// A NumPy view. NumPy has no bfloat16, so that comes as int16.
nb::object host_array(const protocol::TensorInfo& tensor, const std::shared_ptr<void>& data);

// A feedline.SampleError, or a feedline.Error if it has no index.
nb::object exception_of(const protocol::Failure& failure);

nb::bytes to_bytes(std::string_view bytes);
nb::tuple to_tuple(const protocol::FileWork& work);

// Runs `work` with the GIL released.
void without_gil(const std::function<void()>& work);

void register_exceptions();

void bind_sources(nb::module_& module);
void bind_records(nb::module_& module);
void bind_clips(nb::module_& module);
void bind_tokens(nb::module_& module);
void bind_packing(nb::module_& module);
void bind_mixing(nb::module_& module);
void bind_sound(nb::module_& module);
void bind_loader_context(nb::module_& module);
void bind_copier(nb::module_& module);
void bind_jobs(nb::module_& module);

}  // namespace feedline::python
