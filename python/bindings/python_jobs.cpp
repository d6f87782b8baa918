
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "actors/protocol/codec.hpp"
#include "actors/system/host.hpp"
#include "feedline/error.hpp"
#include "python/bindings/bridge.hpp"
#include "trainer_client/loader/pool_job.hpp"
#include "trainer_client/loader/saved_state.hpp"
#include "trainer_client/loader/stopwatch.hpp"

// The parts of the C++ loader from which feedline._trainer builds the one for Python datasets.
namespace feedline::python {
namespace {

using namespace client;
using protocol::Whereabouts;

// Until a batch's size is known, so that every executor starts at once under an ample limit.
constexpr std::uint64_t kAssumedBatchBytes = 64U << 20U;

void open_desk(Desk* self, const LoaderOptions& options, bool is_stream) {
  const Settings settings(options, 0);
  new (self)
      Desk{settings, std::make_shared<Monitor>(settings, is_stream ? settings.executors : 0)};
}

struct Sealed {
  std::shared_ptr<sys::Segment> segment;
  std::string digest;
};

std::vector<std::string> to_strings(const std::vector<nb::bytes>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const nb::bytes& item : items) texts.push_back(to_string(item));
  return texts;
}

void open_job(PoolJob* self, const Desk& desk, const std::vector<nb::bytes>& command,
              const std::vector<nb::bytes>& environment, const nb::bytes& preamble,
              const std::vector<Sealed>& memory) {
  JobRequest request;
  request.assumed_bytes = kAssumedBatchBytes;

  request.open.interpreter = {to_strings(command), to_strings(environment), to_string(preamble)};
  for (const Sealed& part : memory) {
    request.open.attachments.push_back(part.segment);
    if (desk.settings.pool) request.open.parts.push_back({part.digest, part.segment->size()});
  }
  new (self) PoolJob(std::move(request), desk.settings, desk.monitor);
}

nb::tuple take_output(const PoolJob& job) {
  const JobOutput output = job.take_output();
  nb::list records;
  for (const std::string& record : output.records) {
    records.append(nb::bytes(record.data(), record.size()));
  }
  return nb::make_tuple(records, output.dropped);
}

// The oldest result stays until it is dropped, so that a Ctrl-C in between does not lose it.
struct Queue {
  std::shared_ptr<PoolFeed> feed;
  std::optional<Parcel> oldest = {};
};

// None, the task's failure as text, or the slot's used bytes with the slot, their copy_out_limit()
// and the title of a shared pool's worker.
nb::object peek(Queue& queue, bool wait) {
  std::optional<Parcel>& parcel = queue.oldest;
  if (!parcel) parcel = queue.feed->take({}, nullptr);
  if (!parcel && wait) without_gil([&] { parcel = queue.feed->take(Stopwatch::kSlice, nullptr); });
  if (!parcel) return nb::none();
  if (parcel->outcome.error) {
    return message_text(parcel->outcome.error->message +
                        (parcel->worker.empty() ? "" : "\nOn " + parcel->worker + "."));
  }
  const protocol::TensorInfo bytes{protocol::DType::kUint8,
                                   {static_cast<std::int64_t>(parcel->outcome.bytes)}};
  if (!parcel->slot || !bytes.fits_in(parcel->slot->bytes().size())) {
    throw Error("a worker described a batch that lies outside its slot");
  }
  return nb::make_tuple(host_array(bytes, parcel->whole), Slot{parcel->slot, parcel->whole},
                        copy_out_limit(*parcel), message_text(parcel->worker));
}

// None, the pool's trouble as text, or what a worker has seen.
nb::object inspect(const Queue& queue) {
  std::optional<Holdup> holdup;
  without_gil([&] { holdup = queue.feed->inspect(); });
  if (!holdup) return nb::none();
  if (!holdup->pool_trouble.empty()) return message_text(holdup->pool_trouble);
  const Whereabouts& seen = holdup->seen;
  return nb::make_tuple(seen.doing, seen.sample, message_text(seen.stack),
                        message_text(holdup->worker));
}

nb::list take_notices(const Desk& desk) {
  nb::list notices;
  for (const std::string& notice : desk.monitor->take_notices())
    notices.append(message_text(notice));
  return notices;
}

void bind_desk(nb::module_& module) {
  nb::class_<Desk>(module, "Desk")
      .def("__init__", open_desk)
      .def("with_executors",
           [](Desk copy, std::uint32_t executors) {
             copy.settings.executors = executors;
             return copy;
           })
      .def("count_staged", [](const Desk& self, int more) { *self.monitor->staged += more; })
      .def_prop_ro("executors", [](const Desk& self) { return self.settings.executors; })
      .def_prop_ro("is_remote", [](const Desk& self) { return self.settings.pool.has_value(); })
      .def("pool_executors",
           [](const Desk& self) { return std::max<std::uint64_t>(self.monitor->executors(), 1); })
      .def("take_notices", take_notices)
      .def_prop_ro("cpus", [](const Desk& self) { return self.settings.cpus; })
      .def_prop_ro("memory_bytes", [](const Desk& self) { return self.settings.memory_bytes; })
      .def_prop_ro("prefetch_bytes", [](const Desk& self) { return self.settings.prefetch_bytes; })
      .def("count_work",
           [](const Desk& self, std::uint32_t batches, std::uint64_t bytes, double seconds,
              const std::vector<float>& each_sample) {
             self.monitor->meters.count_work(batches, bytes, seconds, each_sample);
           })
      .def("count_files",
           [](const Desk& self, double seconds, std::uint64_t hits, std::uint64_t misses,
              std::uint64_t bytes) {
             self.monitor->meters.count_files({seconds, hits, misses, bytes});
           })
      .def("count_losses",
           [](const Desk& self, std::uint64_t count) { self.monitor->meters.count_losses(count); })
      .def("count_error", [](const Desk& self) { ++self.monitor->meters.sample_errors; })
      .def("stats", [](const Desk& self) { return self.monitor->stats(); })
      .def("report",
           [](const Desk& self, const std::string& diagnosis) {
             return self.monitor->meters.report(self.settings, self.monitor->executors(),
                                                diagnosis);
           })
      .def("close", [](const Desk& self) { self.monitor->close(); });

  nb::class_<Stopwatch>(module, "Stopwatch")
      .def("__init__",
           [](Stopwatch* self, const Desk& desk, double warning_seconds) {
             new (self) Stopwatch(desk.monitor, protocol::Time(warning_seconds));
           })
      .def("start", &Stopwatch::start)
      .def("pause", &Stopwatch::pause)
      .def("is_stalled", &Stopwatch::is_stalled)
      .def("stalled_seconds", [](const Stopwatch& self) { return self.stalled().count(); })
      .def("stop", [](Stopwatch& self, std::uint64_t samples) { self.stop(samples); });
}

void bind_order(nb::module_& module) {
  nb::class_<Order>(module, "Order")
      .def("__init__",
           [](Order* self, const Desk& desk, std::uint64_t size) {
             (new (self) Order(desk.settings.order))->size = size;
           })
      .def_prop_ro("stride", [](const Order& self) { return self.batch_size * self.world_size; })
      .def("batches_from", &Order::batches_from)
      .def("indices",
           [](const Order& self, std::uint64_t epoch, std::uint64_t offset) {
             return self.task_at({epoch, offset}).indices;
           })
      .def("write_state",
           [](const Order& self, std::uint64_t epoch, std::uint64_t offset) {
             return write_state(self, {epoch, offset});
           })
      .def("read_state", [](const Order& self, const std::string& json) {
        const Position position = read_state(self, json);
        return nb::make_tuple(position.epoch, position.offset);
      });
}

}  // namespace

void bind_python_jobs(nb::module_& module) {
  bind_desk(module);
  bind_order(module);

  module.attr("GRACE_SECONDS") =
      protocol::Time(protocol::kGraceTicks * protocol::kTickPeriod).count();
  module.attr("MAX_ATTACHMENTS") = protocol::kMaxAttachments;
  module.attr("MAX_PAYLOAD_BYTES") = protocol::kMaxPayloadBytes;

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

  nb::enum_<Whereabouts::Doing>(module, "Doing")
      .value("this_task", Whereabouts::Doing::kThisTask)
      .value("another_task", Whereabouts::Doing::kAnotherTask)
      .value("starting", Whereabouts::Doing::kStarting);

  nb::class_<Queue>(module, "Queue")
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
      .def_prop_ro("number", [](const Queue& self) { return self.feed->iterator(); })
      .def("peek", peek)
      .def("drop", [](Queue& self) { self.oldest.reset(); })
      .def("inspect", inspect);

  nb::class_<PoolJob>(module, "Job")
      .def("__init__", open_job)
      .def("is_ours", &PoolJob::is_ours)
      .def("queue", [](const PoolJob& self,
                       std::uint32_t lanes) { return Queue{self.start_supplied(lanes)}; })
      .def("take_output", take_output)
      .def("see_off", &PoolJob::see_off)
      .def("have_departed",
           [](const PoolJob& self) {
             bool have = false;
             without_gil([&] { have = self.depart_within(Stopwatch::kSlice); });
             return have;
           })
      .def("processes", &PoolJob::processes)
      .def("close", [](PoolJob& self) { without_gil([&] { self.close(); }); });
}

}  // namespace feedline::python
