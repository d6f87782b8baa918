#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "actors/protocol/codec.hpp"
#include "actors/system/host.hpp"
#include "python/bindings/trainer/bridge.hpp"
#include "python/bindings/trainer/pillow.hpp"
#include "trainer_client/loader/inline_feed.hpp"
#include "trainer_client/loader/pool_job.hpp"
#include "trainer_client/monitoring/explanations.hpp"
#include "trainer_client/monitoring/stopwatch.hpp"

// Jobs that are open on a pool, and their queues of tasks.
namespace feedline::python {
namespace {

using namespace client;
using protocol::TableLookup;

// Until a batch's size is known, so that every executor starts at once under an ample limit.
constexpr std::uint64_t kAssumedBatchBytes = 64U << 20U;

struct Sealed {
  std::shared_ptr<sys::Segment> segment;
  std::string digest;
};

void open_python_job(PoolJob* self, const LoaderContext& context, bool is_for_device,
                     const std::vector<nb::bytes>& command,
                     const std::vector<nb::bytes>& environment, const nb::bytes& preamble,
                     const std::vector<Sealed>& memory) {
  JobRequest request;
  request.assumed_bytes = kAssumedBatchBytes;
  request.open.interpreter = {to_strings(command), to_strings(environment), to_string(preamble)};
  for (const Sealed& part : memory) {
    request.open.attachments.push_back(part.segment);
    if (context.settings.pool) request.open.parts.push_back({part.digest, part.segment->size()});
  }
  new (self) PoolJob(std::move(request), context.settings, context.monitor, is_for_device);
}

void open_native_job(PoolJob* self, const LoaderContext& context, bool is_for_device,
                     pipeline::ImageSource source, std::string pillow_settings,
                     const std::vector<nb::bytes>& python) {
  source.job.pillow = {std::move(pillow_settings), to_strings(python)};
  new (self) PoolJob(native_request(std::move(source), context.settings, is_for_device),
                     context.settings, context.monitor, is_for_device);
}

nb::object take_output(const PoolJob& job, const LoaderContext& context) {
  const JobOutput output = job.take_output();
  const std::vector<std::string> notices = context.monitor->take_notices();
  if (output.records.empty() && notices.empty()) return nb::none();
  nb::list records;
  nb::list texts;
  for (const std::string& record : output.records) records.append(to_bytes(record));
  for (const std::string& notice : notices) texts.append(message_text(notice));
  return nb::make_tuple(records, output.dropped, texts);
}

// Results stay until they are dropped, so that a Ctrl-C in between loses none.
struct Queue {
  std::shared_ptr<Feed> feed;
  IteratorId number = 0;
  std::deque<TaskResult> arrived = {};
};

// The fields of feedline._trainer.runners.replies.RawResult, or None.
nb::object peek(Queue& queue, std::size_t number, bool wait) {
  while (queue.arrived.size() <= number) {
    std::optional<TaskResult> next = queue.feed->take({});
    if (!next && wait) without_gil([&] { next = queue.feed->take(Stopwatch::kSlice); });
    if (!next) return nb::none();
    queue.arrived.push_back(std::move(*next));
  }
  const TaskResult& result = queue.arrived[number];
  const protocol::Outcome& outcome = result.outcome;
  nb::list tensors;
  for (const protocol::TensorInfo& tensor : outcome.tensors)
    tensors.append(
        nb::make_tuple(dtype_name(tensor.dtype), tensor.shape, tensor.offset, tensor.lookup));
  nb::object memory = nb::none();
  nb::object slot = nb::none();
  if (!result.data.empty()) {
    auto* const first = static_cast<std::byte*>(result.data.front().get());
    const std::shared_ptr<void> whole(result.data.front(), first - outcome.tensors.front().offset);
    memory =
        host_array({protocol::DType::kUint8, {static_cast<std::int64_t>(outcome.bytes)}}, whole);
    if (result.slot) slot = nb::cast(Slot{result.slot, whole});
  }
  const nb::object error =
      outcome.error ? exception_of(attribute(*outcome.error, result.worker)) : nb::none();
  return nb::make_tuple(error, tensors, memory, slot, copy_out_limit(result),
                        message_text(result.worker));
}

// A native result's losses, and the fields of its TaskCost.
nb::tuple native_accounts(const Queue& queue, std::size_t number) {
  const protocol::Outcome& outcome = queue.arrived.at(number).outcome;
  const TaskCost cost = TaskCost::of(outcome);
  const auto& each = cost.sample_seconds;
  return nb::make_tuple(
      to_bytes(outcome.losses.count > 0 ? encode_losses(outcome.losses) : ""),
      nb::make_tuple(cost.batches, cost.samples, cost.bytes, cost.seconds, cost.transfer_seconds,
                     nb::bytes(each.data(), each.size() * sizeof(float)), cost.slowest_seconds,
                     cost.slowest_sample, to_tuple(cost.files), cost.is_first, nb::none()));
}

// `describe` names the oldest task, from the step that its executor is at, or from None.
nb::object explain_wait(const Queue& queue, const nb::callable& describe) {
  std::optional<StallReport> report;
  without_gil([&] { report = queue.feed->inspect(); });
  const bool has_step = report && report->seen.doing == protocol::Activity::Doing::kThisTask;
  const nb::object subject = describe(has_step ? report->seen.sample : std::nullopt);
  return message_text(explain_stall(report, nb::cast<std::string>(subject)));
}

void bind_memory(nb::module_& module) {
  nb::class_<Sealed>(module, "Sealed")
      .def("__init__", [](Sealed* self, const nb::callable& fill, const nb::bytes& digest) {
        sys::Descriptor draft = sys::Segment::draft();
        fill(draft.get());
        new (self) Sealed{sys::Segment::seal(std::move(draft)), to_string(digest)};
      });

  nb::class_<Slot>(module, "Slot")
      .def("__init__",
           [](Slot* self, std::uint64_t bytes) {
             sys::require_memory_for_batch(bytes);
             new (self) Slot{sys::Segment::create(bytes)};
           })
      .def("memory", [](const Slot& self) {
        const std::span<std::byte> memory = self.segment->bytes();
        return host_array({protocol::DType::kUint8, {std::ssize(memory)}},
                          {self.segment, memory.data()});
      });

  nb::class_<TableLookup>(module, "TableLookup")
      .def_prop_ro("dtype", [](const TableLookup& self) { return dtype_name(self.dtype); })
      .def_ro("channel_stride", &TableLookup::channel_stride)
      .def_prop_ro("table", [](const TableLookup& self) { return to_bytes(self.table); });
}

}  // namespace

void bind_jobs(nb::module_& module) {
  bind_memory(module);
  module.attr("GRACE_SECONDS") =
      protocol::Time(protocol::kGraceTicks * protocol::kTickPeriod).count();
  module.attr("MAX_ATTACHMENTS") = protocol::kMaxAttachments;
  module.attr("MAX_PAYLOAD_BYTES") = protocol::kMaxPayloadBytes;

  nb::class_<Queue>(module, "Queue")
      .def("__init__",
           [](Queue* self, const LoaderContext& context, pipeline::ImageSource source) {
             source.job.on_error = context.settings.on_error;
             new (self) Queue{std::make_shared<InlineFeed>(std::move(source), read_with_pillow)};
           })
      .def("supply",
           [](const Queue& self, const nb::bytes& payload, std::uint32_t batches) {
             self.feed->supply(
                 {.key = {}, .indices = {}, .payload = to_string(payload), .batches = batches});
           })
      .def("supply_with_input",
           [](const Queue& self, const nb::bytes& payload, const Slot& slot, std::uint64_t bytes) {
             self.feed->supply({.key = {},
                                .indices = {},
                                .payload = to_string(payload),
                                .input_bytes = bytes,
                                .input = slot.segment});
           })
      .def("supply_indices",
           [](const Queue& self, std::vector<std::uint64_t> indices, std::uint64_t seed,
              std::uint64_t first_position, std::uint64_t stride) {
             self.feed->supply({{}, std::move(indices), seed, first_position, stride});
           })
      .def_ro("number", &Queue::number)
      .def("peek", peek)
      .def("native_accounts", native_accounts)
      .def("drop",
           [](Queue& self) {
             if (!self.arrived.empty()) self.arrived.pop_front();
           })
      .def("explain_wait", explain_wait);

  nb::class_<PoolJob>(module, "Job")
      .def("__init__", open_python_job)
      .def("__init__", open_native_job)
      .def("is_ours", &PoolJob::is_ours)
      .def("queue",
           [](const PoolJob& self, std::uint32_t lanes) {
             const auto feed = self.start_supplied(lanes);
             return Queue{feed, feed->iterator()};
           })
      .def("take_output", take_output)
      .def("watch_exits", &PoolJob::watch_exits)
      .def("have_exited",
           [](const PoolJob& self) {
             bool have = false;
             without_gil([&] { have = self.exit_within(Stopwatch::kSlice); });
             return have;
           })
      .def("processes", &PoolJob::processes)
      .def("close", [](PoolJob& self) { without_gil([&] { self.close(); }); });
}

}  // namespace feedline::python
