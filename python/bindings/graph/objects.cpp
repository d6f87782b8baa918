#include "python/bindings/graph/objects.hpp"

#include <nanobind/stl/string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <string_view>

namespace feedline::graph {
namespace {

constexpr int kKeyDepth = 2;

Digest mix(Digest first, Digest second) {
  const Digest sum = (first ^ (first >> 31)) * 0x9e3779b97f4a7c15 + second;
  return (sum ^ (sum >> 29)) * 0xbf58476d1ce4e5b9;
}

Digest hash(std::string_view text) { return std::hash<std::string_view>{}(text); }

Digest hash_bytes(nb::handle bytes) {
  return hash({PyBytes_AsString(bytes.ptr()), static_cast<size_t>(PyBytes_Size(bytes.ptr()))});
}

Digest hash_text(nb::handle text) {
  Py_ssize_t size = 0;
  if (const char* const start = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) {
    return hash({start, static_cast<size_t>(size)});
  }
  PyErr_Clear();
  return hash_bytes(text.attr("encode")("utf-8", "surrogatepass"));
}

// What an object refuses to tell is absent. Ctrl-C is not a refusal.
nb::object unless_refused(PyObject* result) {
  if (result == nullptr) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
  }
  return nb::steal(result);
}

nb::object call(nb::handle function, nb::handle argument) {
  return unless_refused(PyObject_CallFunctionObjArgs(function.ptr(), argument.ptr(), nullptr));
}

descrgetfunc getter_of(nb::handle descriptor) {
  return reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(descriptor.ptr()), Py_tp_descr_get));
}

nb::object get(nb::handle descriptor, nb::handle object) {
  return unless_refused(getter_of(descriptor)(descriptor.ptr(), object.ptr(), nullptr));
}

bool is_mapped(std::int64_t address) {
  unsigned char is_resident = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel looks there.
  return mincore(reinterpret_cast<void*>(address - address % getpagesize()), 1, &is_resident) == 0;
}

}  // namespace

bool is_address(nb::handle object) {
  constexpr std::int64_t kLowest = std::int64_t{1} << 38;  // Below it lie sizes and limits.
  constexpr std::int64_t kHighest = std::int64_t{1} << 48;
  int overflow = 0;
  if (!object || !PyLong_CheckExact(object.ptr())) return false;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  return number >= kLowest && number < kHighest && is_mapped(number);
}

// In a Python that is not position-independent, the heap lies as low as ordinary sizes and limits.
// Those are round or odd, and what malloc gives is neither.
bool may_be_address(nb::handle object) {
  if (!object || !PyLong_CheckExact(object.ptr())) return false;
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  const bool is_low = number > 0 && number < reinterpret_cast<std::intptr_t>(sbrk(0));
  const bool is_like_one = number % 16 == 0 && number % 65'536 != 0 && number % 100'000 != 0;
  return is_address(object) || (is_low && is_like_one && is_mapped(number));
}

const Shape& Objects::shape_of(nb::handle object) {
  if (const auto known = shapes_.find(object.type().ptr()); known != shapes_.end()) {
    return known->second;
  }
  Shape shape;
  shape.type = nb::borrow(object.type());
  const nb::object told = classify_(shape.type);
  shape.digest = hash_text(told.attr("name"));
  shape.items = nb::cast<Items>(told.attr("items"));
  shape.attributes = told.attr("attributes");
  shape.label = told.attr("label");
  for (const auto [name, reader] : nb::cast<nb::dict>(told.attr("fields"))) {
    const bool is_called = PyCallable_Check(reader.ptr()) != 0;
    shape.fields.push_back(
        {nb::borrow(name), nb::borrow(reader), is_called ? nullptr : getter_of(reader)});
  }
  shape.is_named = nb::cast<bool>(told.attr("is_named"));
  shape.is_fixed = nb::cast<bool>(told.attr("is_fixed"));
  shape.is_volatile = nb::cast<bool>(told.attr("is_volatile"));
  shape.has_identity = nb::cast<bool>(told.attr("has_identity"));
  PyObject* const type = shape.type.ptr();
  return shapes_.emplace(type, std::move(shape)).first->second;
}

std::optional<Digest> Objects::leaf_digest(nb::handle object) const {
  PyObject* const it = object.ptr();
  if (PyUnicode_CheckExact(it)) return mix(1, hash_text(object));
  if (it == Py_None) return mix(2, 0);
  if (PyBool_Check(it)) return mix(3, it == Py_True ? 1 : 0);
  if (PyLong_CheckExact(it)) {
    int overflow = 0;
    const auto small = static_cast<Digest>(PyLong_AsLongLongAndOverflow(it, &overflow));
    return mix(4, overflow == 0 ? small : hash_text(nb::steal(PyNumber_ToBase(it, 16))));
  }
  if (PyFloat_CheckExact(it)) return mix(5, std::bit_cast<Digest>(PyFloat_AsDouble(it)));
  if (PyBytes_CheckExact(it)) return mix(6, hash_bytes(object));
  if (object.type().is(code_type_)) return code_digest(object);
  return std::nullopt;
}

Digest Objects::code_digest(nb::handle code) const {
  const Digest names = constant_digest(code.attr("co_names"));
  return mix(hash_bytes(code.attr("co_code")), mix(names, constant_digest(code.attr("co_consts"))));
}

Digest Objects::constant_digest(nb::handle constant) const {
  if (const auto leaf = leaf_digest(constant)) return *leaf;
  const bool is_tuple = PyTuple_Check(constant.ptr());
  if (!is_tuple && !PyFrozenSet_Check(constant.ptr())) return hash_text(nb::repr(constant));
  Digest digest = 7;
  for (const nb::handle item : constant) {
    digest = is_tuple ? mix(digest, constant_digest(item)) : digest + constant_digest(item);
  }
  return digest;
}

std::optional<Label> Objects::label_of(nb::handle object) {
  const Shape& shape = shape_of(object);
  if (shape.label.is_none()) return Label{shape.digest, {}};
  const nb::object text = call(shape.label, object);
  if (!text || !nb::isinstance<nb::str>(text)) return std::nullopt;
  if (!shape.is_named) return Label{mix(shape.digest, hash_text(text)), {}};
  std::string name;
  if (!nb::try_cast(text, name)) return std::nullopt;
  return Label{hash(name), name.substr(0, name.find(':'))};
}

Digest Objects::digest_of(nb::handle object, int depth) {
  if (const auto leaf = leaf_digest(object)) return *leaf;
  const Shape& shape = shape_of(object);
  if (shape.is_volatile) return shape.digest;
  const std::optional<Label> label = label_of(object);
  Digest digest = label ? label->digest : shape.digest;
  if (shape.is_named || depth == 0) return digest;
  std::vector<std::pair<nb::object, nb::object>> parts;
  visit_parts(object, shape, [&](PyObject* key, PyObject* value, bool) {
    parts.emplace_back(nb::borrow(key), nb::borrow(value));
    return true;
  });
  Digest place = 0;
  for (const auto& [key, value] : parts) {
    digest += mix(key ? digest_of(key, 0) : place++, digest_of(value, depth - 1));
  }
  return digest;
}

std::vector<Part> Objects::parts_of(nb::handle object) {
  std::vector<Part> parts;
  visit_parts(object, shape_of(object), [&](PyObject* key, PyObject* value, bool is_item) {
    parts.push_back({nb::borrow(key), nb::borrow(value), is_item, 0});
    return true;
  });
  Digest place = 0;
  std::unordered_map<Digest, Digest> repeats;
  for (Part& part : parts) {
    if (!part.key) {
      part.digest = mix(8, place++);
    } else if (const auto leaf = leaf_digest(part.key)) {
      part.digest = mix(part.is_item ? 9 : 10, *leaf);
    } else {
      const Digest digest = digest_of(part.key, kKeyDepth);
      part.digest = mix(digest, repeats[digest]++);
    }
  }
  return parts;
}

nb::object Objects::read(nb::handle object, const Shape::Field& field) {
  if (field.get == nullptr) return call(field.reader, object);
  return unless_refused(field.get(field.reader.ptr(), object.ptr(), nullptr));
}

nb::object Objects::attributes_of(nb::handle object, const Shape& shape) {
  if (shape.attributes.is_none()) return {};
  if (PyType_Check(object.ptr())) {
    auto* const type = reinterpret_cast<PyTypeObject*>(object.ptr());
    if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) == 0) return {};
  }
  // Unlike the __dict__ attribute, this runs no code of the object's class.
  nb::object found = shape.attributes.ptr() == Py_True
                         ? unless_refused(PyObject_GenericGetDict(object.ptr(), nullptr))
                         : call(shape.attributes, object);
  return found && PyDict_Check(found.ptr()) ? found : nb::object();
}

// As a tuple. A subclass's own __iter__ is not asked.
nb::object Objects::items_of(nb::handle object, const Shape& shape) const {
  PyObject* const it = object.ptr();
  if (shape.items == Items::cells) {
    const nb::object cells = get(closure_, object);
    if (!cells || cells.is_none()) return {};
    nb::list contents;
    for (const nb::handle cell : cells) {
      const nb::object content = get(cell_contents_, cell);
      contents.append(content ? content : nb::none());
    }
    return nb::tuple(contents);
  }
  if (PyTuple_Check(it)) return nb::borrow(object);
  if (PyList_Check(it)) return unless_refused(PyList_AsTuple(it));
  PyTypeObject* base = reinterpret_cast<PyTypeObject*>(deque_.ptr());
  if (shape.items == Items::members) base = PyFrozenSet_Check(it) ? &PyFrozenSet_Type : &PySet_Type;
  const auto iterate = reinterpret_cast<getiterfunc>(PyType_GetSlot(base, Py_tp_iter));
  const nb::object iterator = unless_refused(iterate(it));
  return iterator ? unless_refused(PySequence_Tuple(iterator.ptr())) : nb::object();
}

}  // namespace feedline::graph
