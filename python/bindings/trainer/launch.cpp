#include <nanobind/stl/string.h>

#include "python/bindings/trainer/bridge.hpp"
#include "trainer_client/settings/launcher.hpp"

namespace feedline::python {

void bind_launch(nb::module_& module) {
  using client::Launch;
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

}  // namespace feedline::python
