#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "actors/protocol/codec.hpp"
#include "python/bindings/trainer/bridge.hpp"
#include "trainer_client/loader/saved_state.hpp"
#include "trainer_client/monitoring/explanations.hpp"
#include "trainer_client/monitoring/stopwatch.hpp"
#include "trainer_client/settings/launcher.hpp"

// A loader's settings, order and accounts, which Python's engine shares with the C++ loader.
namespace feedline::python {
namespace {

using namespace client;
using Number = std::uint64_t;
using Numbers = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig>;

// The arguments are the fields of feedline._batch.results.TaskCost.
void count_task(const LoaderContext& self, std::uint32_t batches, Number samples, Number bytes,
                double seconds, double transfer_seconds, const nb::bytes& sample_seconds,
                double slowest_seconds, std::string slowest_sample,
                const std::optional<std::tuple<double, Number, Number, Number, Number>>& files,
                bool is_first,
                const std::optional<std::tuple<Number, Number, Number, Number, Number>>& storage) {
  const auto to_storage = [](auto... counts) { return StorageWork<Number>{counts...}; };
  if (storage) self.monitor->meters.count_storage(std::apply(to_storage, *storage));
  std::vector<float> each(sample_seconds.size() / sizeof(float));
  std::copy_n(sample_seconds.c_str(), each.size() * sizeof(float),
              reinterpret_cast<char*>(each.data()));
  const auto to_work = [](auto... fields) { return protocol::FileWork{fields...}; };
  self.monitor->count({batches, samples, bytes, seconds, transfer_seconds, std::move(each),
                       slowest_seconds, std::move(slowest_sample),
                       files ? std::apply(to_work, *files) : protocol::FileWork(), is_first});
}

nb::object account(const LoaderContext& self, const nb::bytes& losses, Number samples,
                   bool has_error, const std::string& worker, const nb::callable& warn) {
  const auto error = self.monitor->account(
      losses.size() > 0 ? protocol::decode_losses(to_string(losses)) : protocol::Losses(), samples,
      has_error, worker, [&](const std::string& text) { warn(message_text(text)); });
  return error ? exception_of(*error) : nb::none();
}

void bind_launch(nb::module_& module) {
  Launch::ask_framework([] {
    const nb::gil_scoped_acquire gil;
    const nb::module_ shard = nb::module_::import_("feedline._trainer.shard");
    return nb::cast<std::int64_t>(shard.attr("frameworks_world_size")());
  });
  nb::class_<Launch>(module, "Launch")
      .def_static("detect", &Launch::detect)
      .def_static("from_variables", &Launch::from_variables)
      .def_ro("rank", &Launch::rank)
      .def_ro("world_size", &Launch::world_size)
      .def_ro("source", &Launch::source)
      .def_ro("local_ranks", &Launch::local_ranks);
}

void bind_options(nb::module_& module) {
  nb::enum_<Uneven>(module, "Uneven")
      .value("pad", Uneven::kPad)
      .value("drop", Uneven::kDrop)
      .value("exact", Uneven::kExact);
  nb::enum_<OnError>(module, "OnError")
      .value("raise", OnError::kRaise)
      .value("skip", OnError::kSkip)
      .value("replace", OnError::kReplace);
  nb::class_<Shard>(module, "Shard").def(nb::init<std::int64_t, std::int64_t>());

  using Optional = std::optional<std::int64_t>;
  nb::class_<LoaderOptions>(module, "Options")
      .def(nb::init<std::int64_t, bool, std::uint64_t, bool, Optional, Shard, Uneven, std::string,
                    Optional, OnError, std::string, std::optional<double>, std::string>(),
           nb::arg("batch_size") = 1, nb::arg("shuffle") = false, nb::arg("seed") = 0,
           nb::arg("drop_last") = false, nb::arg("num_workers") = nb::none(),
           nb::arg("shard") = Shard{}, nb::arg("uneven") = Uneven::kPad, nb::arg("device") = "cpu",
           nb::arg("prefetch_bytes") = nb::none(), nb::arg("on_error") = OnError::kRaise,
           nb::arg("metrics_port") = "", nb::arg("sample_timeout") = nb::none(),
           nb::arg("broker") = "");
}

void bind_context(nb::module_& module) {
  using Self = const LoaderContext&;
  nb::class_<LoaderContext>(module, "LoaderContext")
      .def("__init__",
           [](LoaderContext* self, const LoaderOptions& options, bool has_lanes) {
             const Settings settings(options, 0);
             new (self) LoaderContext{
                 settings, std::make_shared<Monitor>(settings, has_lanes ? settings.executors : 0)};
           })
      .def("with_executors",
           [](LoaderContext copy, std::uint32_t executors) {
             copy.settings.executors = executors;
             return copy;
           })
      .def_prop_ro("executors", [](Self self) { return self.settings.executors; })
      .def_prop_ro("is_remote", [](Self self) { return self.settings.pool.has_value(); })
      .def_prop_ro("uneven",
                   [](Self self) {
                     constexpr std::array kNames{"pad", "drop", "exact"};
                     return kNames.at(static_cast<std::size_t>(self.settings.order.remainder));
                   })
      .def_prop_ro("cpus", [](Self self) { return self.settings.cpus; })
      .def_prop_ro("memory_bytes", [](Self self) { return self.settings.memory_bytes; })
      .def_prop_ro("prefetch_bytes", [](Self self) { return self.settings.prefetch_bytes; })
      .def_prop_ro("batches_per_task", [](Self self) { return self.monitor->batches_per_task(); })
      .def("pool_executors",
           [](Self self) { return std::max<Number>(self.monitor->executors(), 1); })
      .def("count_staged", [](Self self, int more) { self.monitor->meters.staged += more; })
      .def("count_task", count_task, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none())
      .def("name_parts",
           [](Self self, const std::vector<std::string>& names, const std::vector<Number>& starts,
              const std::vector<Number>& turns) {
             self.monitor->mixture.name(names, starts, turns);
           })
      .def(
          "count_parts",
          [](Self self, const Numbers& parts, const Numbers& turns) {
            self.monitor->mixture.count({parts.data(), parts.size()}, {turns.data(), turns.size()});
          })
      .def("account", account)
      .def("stats", [](Self self) { return self.monitor->stats(); })
      .def("report",
           [](Self self, bool is_native, bool is_stream, const std::string& slowest_stage) {
             return message_text(self.monitor->report({is_native, is_stream, slowest_stage}));
           })
      .def("unregister", [](Self self) { self.monitor->unregister(); })
      .def("close", [](Self self) {
        self.monitor->is_closed = true;
        self.monitor->unregister();
      });

  nb::class_<Stopwatch>(module, "Stopwatch")
      .def("__init__",
           [](Stopwatch* self, Self context, double warning_seconds) {
             new (self) Stopwatch(context.monitor, protocol::Time(warning_seconds));
           })
      .def("start", &Stopwatch::start)
      .def("pause", &Stopwatch::pause)
      .def("is_stalled", &Stopwatch::is_stalled)
      .def("stalled_seconds", [](const Stopwatch& self) { return self.stalled().count(); })
      .def("stop", [](Stopwatch& self, Number samples, double device_seconds) {
        self.stop(samples, protocol::Time(device_seconds));
      });

  module.def("explain_missing",
             [](const nb::bytes& path, const nb::bytes& variable, const std::string& worker) {
               const auto explanation =
                   explain_missing({{}, "", to_string(path), to_string(variable)}, worker);
               return explanation ? message_text(*explanation) : nb::none();
             });
}

void bind_index_sequence(nb::module_& module) {
  using Self = const IndexSequence&;
  nb::class_<IndexSequence>(module, "IndexSequence")
      .def("__init__",
           [](IndexSequence* self, const LoaderContext& context, Number size) {
             (new (self) IndexSequence(context.settings.order))->size = size;
           })
      .def_ro("size", &IndexSequence::size)
      .def_prop_ro("stride", [](Self self) { return self.batch_size * self.world_size; })
      .def("batches_from", &IndexSequence::batches_from)
      .def("batch_at",
           [](Self self, Number epoch, Number offset) {
             const protocol::Task task = self.task_at({epoch, offset});
             return nb::make_tuple(task.indices, nb::make_tuple(task.seed, task.first_position,
                                                                task.position_stride));
           })
      .def("write_state",
           [](Self self, Number epoch, Number offset) {
             return write_state(self, {epoch, offset});
           })
      .def("read_state", [](Self self, const std::string& json) {
        const Position position = read_state(self, json);
        return nb::make_tuple(position.epoch, position.offset);
      });
}

}  // namespace

void bind_loader_context(nb::module_& module) {
  bind_launch(module);
  bind_options(module);
  bind_context(module);
  bind_index_sequence(module);
}

}  // namespace feedline::python
