#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

// Reads Python's objects as a graph, in terms that mean the same in any process.
namespace feedline::graph {

namespace nb = nanobind;

using Digest = std::uint64_t;

enum class Items : std::uint8_t { none, mapping, members, sequence, cells };

// How to read the instances of one type. _snapshot/type_layouts.py decides, and explains each.
struct Shape {
  struct Field {
    nb::object name, reader;
    descrgetfunc get;  // Null if the reader is to be called.
  };

  nb::object type;
  Digest digest = 0;
  Items items = Items::none;
  nb::object attributes, label;
  std::vector<Field> fields;
  bool is_named = false, is_fixed = false, is_volatile = false, has_identity = false;

  bool has_parts() const {
    return items != Items::none || !attributes.is_none() || !fields.empty();
  }
};

// An attribute or an item. Items of sequences have a place and no key.
struct Part {
  nb::object key, value;
  bool is_item;
  Digest digest;  // Of the key or the place. No other part of the object has it.
};

struct Label {
  Digest digest;
  std::string module;  // Only for a module, a class or a function.
};

// Whether it is a number that points into this process's memory, as an id or a C handle does.
bool is_address(nb::handle object);
// Also where it may be a coincidence.
bool may_be_address(nb::handle object);

class Objects {
 public:
  explicit Objects(nb::object classify) : classify_(std::move(classify)) {}

  const Shape& shape_of(nb::handle object);

  // For None, numbers, strings and bytecode, which have no identity worth keeping.
  std::optional<Digest> leaf_digest(nb::handle object) const;
  // Nothing for an object that never counts as the same as another process's.
  std::optional<Label> label_of(nb::handle object);
  // Covers its label, and its parts to that depth.
  Digest digest_of(nb::handle object, int depth);

  std::vector<Part> parts_of(nb::handle object);

  // Calls visit(key, value, is_item) while it gives true, and gives whether it always did.
  // `visit` must run no Python code.
  template <class Visit>
  bool visit_parts(nb::handle object, const Shape& shape, Visit visit) const {
    for (const Shape::Field& field : shape.fields) {
      const nb::object value = read(object, field);
      if (value && !visit(field.name.ptr(), value.ptr(), false)) return false;
    }
    if (const nb::object attributes = attributes_of(object, shape)) {
      if (!visit_mapping(attributes, false, visit)) return false;
    }
    if (shape.items == Items::none) return true;
    if (shape.items == Items::mapping) return visit_mapping(object, true, visit);
    const nb::object items = items_of(object, shape);
    const Py_ssize_t size = items ? PyTuple_Size(items.ptr()) : 0;
    for (Py_ssize_t place = 0; place < size; ++place) {
      PyObject* const item = PyTuple_GetItem(items.ptr(), place);
      const bool is_key = shape.items == Items::members;
      if (!visit(is_key ? item : nullptr, is_key ? Py_None : item, true)) return false;
    }
    return true;
  }

 private:
  template <class Visit>
  static bool visit_mapping(nb::handle mapping, bool is_item, Visit& visit) {
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(mapping.ptr(), &place, &key, &value) != 0;) {
      if (!visit(key, value, is_item)) return false;
    }
    return true;
  }

  static nb::object read(nb::handle object, const Shape::Field& field);
  static nb::object attributes_of(nb::handle object, const Shape& shape);
  nb::object items_of(nb::handle object, const Shape& shape) const;
  Digest code_digest(nb::handle code) const;
  Digest constant_digest(nb::handle constant) const;

  nb::object classify_;
  std::unordered_map<PyObject*, Shape> shapes_;
  nb::module_ types_ = nb::module_::import_("types");
  nb::object code_type_ = types_.attr("CodeType");
  nb::object closure_ = types_.attr("FunctionType").attr("__closure__");
  nb::object cell_contents_ = types_.attr("CellType").attr("cell_contents");
  nb::object deque_ = nb::module_::import_("collections").attr("deque");
};

}  // namespace feedline::graph
