#include <malloc.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/prctl.h>

#include "actors/system/host.hpp"
#include "actors/system/signals.hpp"
#include "actors/system/stream_copy.hpp"
#include "worker/executor/task_loop.hpp"

// The task loop for Python executors. It links neither ZeroMQ nor CUDA.
namespace feedline::python {
namespace {

namespace nb = nanobind;
using worker::TaskLoop;

nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

// An array that keeps `segment` mapped.
template <class T>
nb::object view(std::span<T> memory, const std::shared_ptr<sys::Segment>& segment) {
  using Owner = std::shared_ptr<sys::Segment>;
  const nb::capsule owner(new Owner(segment),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  using Element = std::conditional_t<std::is_same_v<T, std::byte>, std::uint8_t, T>;
  return nb::cast(nb::ndarray<nb::numpy, Element>(memory.data(), {memory.size()}, owner));
}

// Passes the loop's calls on to feedline._executor.program.Program.
class PythonProgram : public worker::Program {
 public:
  explicit PythonProgram(nb::object program) : program_(std::move(program)) {}

  void prepare(const std::string& preamble) override {
    program_.attr("prepare")(as_bytes(preamble));
  }

  void open(const protocol::OpenJob& job) override {
    nb::list files;
    for (const auto& attachment : job.attachments) files.append(sys::as_file(attachment).fd());
    program_.attr("open")(files, job.executors);
  }

  protocol::Outcome make(const protocol::Run& run, protocol::TaskContext& /*context*/) override {
    nb::dict fatal_steps;
    for (const protocol::Failure& verdict : run.fatal_steps) {
      if (verdict.index) fatal_steps[nb::int_(*verdict.index)] = as_bytes(verdict.message);
    }
    const protocol::Task& task = run.task;
    const nb::object input =
        task.input ? nb::object(nb::make_tuple(sys::as_file(task.input).fd(), task.input_bytes))
                   : nb::none();
    // Each array that travels as levels has an offset, a size, a channel stride and a table.
    using Levels = std::tuple<std::uint64_t, std::int64_t, std::uint64_t, nb::bytes>;
    protocol::Outcome outcome;
    std::vector<Levels> arrays;
    std::tie(outcome.bytes, outcome.executor_spent, arrays) =
        nb::cast<std::tuple<std::uint64_t, bool, std::vector<Levels>>>(program_.attr("make")(
            as_bytes(task.payload), input, task.key.number, run.executor_number, fatal_steps));
    outcome.tensors = {{protocol::DType::kUint8, {static_cast<std::int64_t>(outcome.bytes)}}};
    for (const auto& [offset, size, stride, table] : arrays) {
      const protocol::TableLookup lookup{
          protocol::DType::kFloat32, stride, {table.c_str(), table.size()}};
      outcome.tensors.push_back({protocol::DType::kUint8, {size}, offset, lookup});
    }
    return outcome;
  }

  pid_t fork() override { return nb::cast<pid_t>(program_.attr("fork")()); }
  void on_forked() override { program_.attr("on_forked")(); }

  void idle(const std::function<void()>& wait) override {
    const nb::gil_scoped_release released;
    wait();
  }

 private:
  nb::object program_;
};

// The bytes of a contiguous array of any type.
class Bytes {
 public:
  Bytes(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  ~Bytes() { PyBuffer_Release(&view_); }

  std::span<std::byte> get() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

void stream_copy(nb::handle target, nb::handle source) {
  const Bytes to(target, PyBUF_WRITABLE);
  const Bytes from(source, PyBUF_SIMPLE);
  if (to.get().size() != from.get().size()) throw nb::value_error("the arrays differ in size");
  sys::stream_copy(to.get().data(), from.get());
}

// By default glibc gives each large block back to the kernel, and faulting it in again costs more
// than most transforms do.
void keep_freed_memory() {
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 512 << 20);
}

}  // namespace

void bind_task_loop(nb::module_& module) {
  module.attr("STACK_SIGNAL") = sys::ProgressCell::kStackSignal;
  module.def("keep_freed_memory", keep_freed_memory);
  module.def("memory_bytes", [] { return sys::available_resources().memory_bytes; });
  module.def("survive_job_signals", sys::survive_job_signals);
  module.def("survive_job_signal", sys::survive_job_signal);
  module.def("stream_copy", stream_copy);
  module.def("name_process", [](const char* name) { ::prctl(PR_SET_NAME, name); });

  nb::class_<TaskLoop>(module, "TaskLoop")
      .def(nb::init<int, int>())
      .def("serve",
           [](TaskLoop& self, nb::object program) {
             PythonProgram adapted(std::move(program));
             self.serve(adapted);
           })
      .def("progress",
           [](TaskLoop& self) { return view(self.progress().step(), self.progress().memory()); })
      .def("is_on_trial", &TaskLoop::is_on_trial)
      .def("announce", &TaskLoop::announce, nb::call_guard<nb::gil_scoped_release>())
      .def("stack_file", [](TaskLoop& self) { return self.progress().fd(); })
      .def("slot",
           [](const TaskLoop& self) {
             return self.slot() ? view(self.slot()->bytes(), self.slot()) : nb::none();
           })
      .def("replace_slot",
           [](TaskLoop& self, std::uint64_t bytes) {
             sys::require_memory_for_batch(bytes);
             const auto& slot = self.replace_slot(bytes);
             return view(slot->bytes(), slot);
           })
      .def("tell", [](TaskLoop& self, const nb::bytes& record) {
        self.send(protocol::Output{0, {record.c_str(), record.size()}});
      });
}

}  // namespace feedline::python

NB_MODULE(_task_loop, module) { feedline::python::bind_task_loop(module); }
