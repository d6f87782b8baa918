#include <unordered_set>

#include "python/bindings/bridge.hpp"

// Each epoch looks through some 400,000 attributes of libraries, which takes Python 45 ms.
namespace feedline::python {
namespace {

class Search {
 public:
  explicit Search(const nb::list& own_globals) {
    for (const nb::handle globals : own_globals) own_globals_.insert(globals.ptr());
  }

  void look_in_module(nb::handle name, const nb::dict& variables) {
    for (const auto [attribute, value] : variables) {
      if (is_own(value)) {
        found.append(nb::make_tuple(name, attribute, nb::none(), value));
      } else if (PyType_Check(value.ptr()) && classes_.insert(value.ptr()).second) {
        look_in_class(name, attribute, value);
      }
    }
  }

  nb::list found;

 private:
  void look_in_class(nb::handle module, nb::handle attribute, nb::handle kind) {
    auto* const type = reinterpret_cast<PyTypeObject*>(kind.ptr());
    if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) == 0) return;
    // Unlike its __dict__ attribute, this runs no code of a metaclass.
    PyObject* const variables = PyObject_GenericGetDict(kind.ptr(), nullptr);
    if (variables == nullptr) throw nb::python_error();
    const auto owned = nb::steal<nb::dict>(variables);
    for (const auto [name, value] : owned) {
      if (is_own(value)) found.append(nb::make_tuple(module, attribute, name, kind));
    }
  }

  bool is_own(nb::handle value) const {
    return value.type().is(function_type_) &&
           own_globals_.contains(nb::getattr(value, globals_name_).ptr());
  }

  nb::object function_type_ = nb::module_::import_("types").attr("FunctionType");
  nb::object globals_name_ = nb::steal(PyUnicode_InternFromString("__globals__"));
  std::unordered_set<PyObject*> own_globals_;
  std::unordered_set<PyObject*> classes_;
};

}  // namespace

void bind_patches(nb::module_& module) {
  module.def("find_own_functions", [](const nb::dict& libraries, const nb::list& own_globals) {
    Search search(own_globals);
    for (const auto [name, variables] : libraries) {
      search.look_in_module(name, nb::cast<nb::dict>(variables));
    }
    return search.found;
  });
}

}  // namespace feedline::python
