#include "python/bindings/graph/survey.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

namespace feedline::graph {
namespace {

class Walk {
 public:
  Walk(Objects& objects, const nb::callable& is_open, const nb::set& ignored)
      : objects_(objects), is_open_(is_open), ignored_(ignored) {}

  void add_module(const std::string& name, nb::handle module) {
    const Index index = add(module, kNone, 0);
    if (index != kNone && survey.nodes[index].parent == kNone) {
      survey.nodes[index].owner = owner_named(name);
      namespaces_.insert(nb::steal(PyObject_GenericGetDict(module.ptr(), nullptr)).ptr());
    }
  }

  // Breadth first, so that each object belongs to the module that is nearest to it.
  void read_all() {
    for (Index index = 0; index < survey.nodes.size(); ++index) {
      if (survey.nodes[index].is_open == 0) continue;
      const nb::object holder = held_[index];
      const auto first = static_cast<Index>(survey.edges.size());
      const std::vector<Part> parts = objects_.parts_of(holder);
      if (std::ranges::any_of(parts, [](const Part& part) { return may_be_address(part.key); })) {
        survey.nodes[index].is_open = 0;  // A table by id means nothing to another process.
        continue;
      }
      for (const Part& part : parts) survey.edges.push_back(link(index, part));
      survey.nodes[index].first_edge = first;
      survey.nodes[index].edge_count = static_cast<Index>(survey.edges.size()) - first;
    }
  }

  Survey survey;

 private:
  Edge link(Index holder, const Part& part) {
    if ((!part.is_item && ignored_.contains(part.key)) || may_be_address(part.value)) {
      return {part.digest, 0, Edge::Kind::ignored, part.is_item};
    }
    if (const auto leaf = objects_.leaf_digest(part.value)) {
      return {part.digest, *leaf, Edge::Kind::leaf, part.is_item};
    }
    const Index index = add(part.value, holder, part.digest);
    return {part.digest, index, index == kNone ? Edge::Kind::unique : Edge::Kind::node,
            part.is_item};
  }

  Index add(nb::handle object, Index parent, Digest key) {
    if (const auto known = indices_.find(object.ptr()); known != indices_.end()) {
      return known->second;
    }
    const std::optional<Label> label = objects_.label_of(object);
    if (!label) return kNone;
    const Shape& shape = objects_.shape_of(object);
    Node node{};
    node.label = label->digest;
    node.key = key;
    node.parent = parent;
    node.is_named = shape.is_named ? 1 : 0;
    node.owner = shape.is_named ? owner_named(label->module) : survey.nodes[parent].owner;
    const bool is_data = !shape.is_named && !shape.is_fixed;
    // Of a module that stays, only what could hold a patch is read.
    const bool is_closed = ((is_data || shape.items == Items::cells) && !open_[node.owner]) ||
                           namespaces_.contains(object.ptr());
    node.is_open = shape.has_parts() && !is_closed ? 1 : 0;
    node.content = is_data && node.is_open != 0 ? objects_.digest_of(object, 1) : 0;
    const auto index = static_cast<Index>(survey.nodes.size());
    survey.nodes.push_back(node);
    held_.push_back(nb::borrow(object));
    return indices_[object.ptr()] = index;
  }

  Index owner_named(const std::string& name) {
    const auto [place, is_new] = owners_.emplace(name, static_cast<Index>(survey.owners.size()));
    if (is_new) {
      survey.owners.push_back(name);
      open_.push_back(nb::cast<bool>(is_open_(name)));
    }
    return place->second;
  }

  Objects& objects_;
  const nb::callable& is_open_;
  const nb::set& ignored_;
  std::vector<nb::object> held_;
  std::unordered_map<PyObject*, Index> indices_;
  std::unordered_set<PyObject*> namespaces_;
  std::unordered_map<std::string, Index> owners_;
  std::vector<bool> open_;  // For each owner.
};

template <class Record>
nb::bytes to_bytes(const std::vector<Record>& records) {
  return nb::bytes(records.data(), records.size() * sizeof(Record));
}

template <class Record>
std::vector<Record> from_bytes(const nb::bytes& bytes) {
  std::vector<Record> records(bytes.size() / sizeof(Record));
  std::memcpy(records.data(), bytes.data(), records.size() * sizeof(Record));
  return records;
}

}  // namespace

Survey Survey::take(Objects& objects, const nb::dict& modules, const nb::callable& is_open,
                    const nb::set& ignored) {
  Walk walk(objects, is_open, ignored);
  for (const auto [name, module] : modules) walk.add_module(nb::cast<std::string>(name), module);
  walk.read_all();
  return std::move(walk.survey);
}

nb::tuple Survey::to_python() const {
  return nb::make_tuple(to_bytes(nodes), to_bytes(edges), owners);
}

Survey Survey::from_python(const nb::tuple& fields) {
  return {from_bytes<Node>(nb::cast<nb::bytes>(fields[0])),
          from_bytes<Edge>(nb::cast<nb::bytes>(fields[1])),
          nb::cast<std::vector<std::string>>(fields[2])};
}

}  // namespace feedline::graph
