#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/bindings/graph/comparison.hpp"

// Compares a process's objects with those of a fresh import. Trainers and executors both load it.
namespace feedline::graph {
namespace {

constexpr Py_ssize_t kLongListItems = 1 << 15;

std::optional<Index> found(Index index) {
  return index == kNone ? std::nullopt : std::optional(index);
}

// A pickler's persistent_id, which it calls for every object. Pickle writes strings and the
// built-in containers itself, and this is the only way to hear of them.
struct Router {
  const Comparison* comparison;
  nb::set special;     // The ids of other containers to route.
  nb::callable route;  // Gives a container's stand-in.
  nb::set names;       // The strings to listen for.
  nb::list heard;

  nb::object operator()(nb::handle object) const {
    PyObject* const it = object.ptr();
    if (PyUnicode_CheckExact(it)) {
      if (PySet_Discard(names.ptr(), it) == 1) nb::borrow<nb::list>(heard).append(object);
      return nb::none();
    }
    if (PyAnySet_CheckExact(it)) {
      if (PySet_Size(it) > 1) return route(object);
    } else if (PyDict_CheckExact(it)) {
      PyObject* key = nullptr;
      Py_ssize_t place = 0;
      if (PyDict_Next(it, &place, &key, nullptr) != 0 && is_address(key)) return route(object);
      if (special.contains(nb::int_(reinterpret_cast<std::uintptr_t>(it)))) return route(object);
    } else if (PyList_CheckExact(it)) {
      if (PyList_Size(it) >= kLongListItems) return route(object);
    } else if (!PyByteArray_CheckExact(it)) {
      return nb::none();
    }
    return comparison->node_of(object) == kNone ? nb::none() : route(object);
  }
};

}  // namespace

NB_MODULE(_graph, module) {
  nb::set_leak_warnings(false);  // A comparison lives as long as the libraries that it describes.

  module.def("may_be_address", may_be_address, nb::arg().none());
  module.def("is_address", is_address, nb::arg().none());

  // Whether the list has these very objects from `start` on. It touches none of them.
  module.def("has_items", [](const nb::list& list, std::size_t start, const nb::tuple& items) {
    const auto count = static_cast<Py_ssize_t>(items.size());
    bool is_same = start + count <= list.size();
    for (Py_ssize_t i = 0; is_same && i < count; ++i) {
      is_same = PyList_GetItem(list.ptr(), static_cast<Py_ssize_t>(start) + i) ==
                PyTuple_GetItem(items.ptr(), i);
    }
    return is_same;
  });

  nb::enum_<Items>(module, "Items")
      .value("none", Items::none)
      .value("mapping", Items::mapping)
      .value("members", Items::members)
      .value("sequence", Items::sequence)
      .value("cells", Items::cells);

  nb::class_<Objects>(module, "Objects")
      .def(nb::init<nb::object>())
      .def("survey",
           [](Objects& objects, const nb::dict& modules, const nb::callable& is_open,
              const nb::set& ignored) {
             return Survey::take(objects, modules, is_open, ignored).to_python();
           })
      .def("parts_of", [](Objects& objects, nb::handle holder) {
        nb::dict parts;
        for (const Part& part : objects.parts_of(holder)) {
          parts[nb::int_(part.digest)] =
              nb::make_tuple(part.key ? part.key : nb::none(), part.value);
        }
        return parts;
      });

  nb::class_<Comparison>(module, "Comparison")
      .def("__init__",
           [](Comparison* place, const nb::tuple& survey, nb::object classify, nb::set ignored) {
             new (place)
                 Comparison(Survey::from_python(survey), std::move(classify), std::move(ignored));
           })
      .def("compare", &Comparison::compare)
      .def(
          "node_of",
          [](const Comparison& it, nb::handle object) { return found(it.node_of(object)); },
          nb::arg().none())
      .def("displaced_node_of",
           [](Comparison& it, nb::handle object) { return found(it.displaced_node_of(object)); })
      .def("path_to", &Comparison::path_to)
      .def("owner_of", &Comparison::owner_of)
      .def("instances_of", &Comparison::instances_of);

  module.def("router", [](const Comparison& comparison, nb::set special, nb::callable route,
                          nb::set names, nb::list heard) {
    return nb::cpp_function(
        [router = Router{&comparison, std::move(special), std::move(route), std::move(names),
                         std::move(heard)},
         kept = nb::find(comparison)](nb::handle object) { return router(object); },
        nb::arg().none());
  });
}

}  // namespace feedline::graph
