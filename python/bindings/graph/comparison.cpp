#include "python/bindings/graph/comparison.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace feedline::graph {

Comparison::Comparison(Survey survey, nb::object classify, nb::set ignored)
    : survey_(std::move(survey)),
      objects_(std::move(classify)),
      ignored_(std::move(ignored)),
      none_(objects_.digest_of(nb::none(), 0)),
      pairs_(survey_.nodes.size()),
      seen_(survey_.edges.size()) {}

nb::list Comparison::compare(const nb::dict& modules) {
  while (!find_changed()) {
    // Tuples and methods that hold a changed object are remembered as equal.
    for (Index index = 0; index < pairs_.size(); ++index) {
      if (pairs_[index].object && pairs_[index].shape->is_fixed) unpair(index);
    }
    std::ranges::fill(seen_, Seen{});
  }
  for (Index index = 0; index < pairs_.size() && survey_.nodes[index].parent == kNone; ++index) {
    if (!pairs_[index].object && modules.contains(owner_of(index))) {
      const nb::object module = modules[owner_of(index).c_str()];
      try_pairing(index, module, objects_.shape_of(module), Likeness::equal);
    }
  }
  // Equal objects are paired before any that are merely similar, so that two which have changed
  // places are not made into each other.
  std::vector<Index> differing;
  for (;;) {
    for (; !unread_.empty(); unread_.pop_front()) {
      if (differences(unread_.front(), Likeness::equal)) differing.push_back(unread_.front());
    }
    nb::list found;
    std::erase_if(differing, [&](Index index) {
      const nb::object difference = differences(index, Likeness::similar);
      if (difference) found.append(difference);
      return !difference;
    });
    if (unread_.empty()) return found;
  }
}

bool Comparison::find_changed() {
  constexpr Index kAhead = 16;  // Most of the time goes in waiting for memory.
  unread_.clear();
  bool is_whole = true;
  for (Index index = 0; index < pairs_.size(); ++index) {
    if (index + kAhead < pairs_.size()) {
      const auto* const coming = reinterpret_cast<const char*>(pairs_[index + kAhead].object.ptr());
      __builtin_prefetch(coming);
      if (coming != nullptr) __builtin_prefetch(coming + 64);
    }
    Pair& pair = pairs_[index];
    if (!pair.object) continue;
    if (Py_REFCNT(pair.object.ptr()) == 1) {
      unpair(index);
      continue;
    }
    if (pair.shape->is_volatile || !pair.object.type().is(pair.shape->type)) {
      pair.shape = &objects_.shape_of(pair.object);
      const std::optional<Label> label = objects_.label_of(pair.object);
      if (!label || label->digest != survey_.nodes[index].label) {
        unpair(index);
        is_whole = false;
        continue;
      }
    }
    const bool may_change = survey_.nodes[index].is_open != 0 && !pair.shape->is_fixed;
    if (may_change && !is_as_seen(index)) unread_.push_back(index);
  }
  return is_whole;
}

void Comparison::unpair(Index index) {
  indices_.erase(pairs_[index].object.ptr());
  pairs_[index] = {};
}

bool Comparison::is_as_seen(Index index) const {
  const Node& node = survey_.nodes[index];
  Index place = node.first_edge;
  const Index end = place + node.edge_count;
  const auto is_next = [&](PyObject* key, PyObject* value, bool) {
    if (place == end) return false;
    const Edge& edge = survey_.edges[place];
    const Seen& seen = seen_[place++];
    if (seen.key.ptr() != key) return false;
    return seen.value.ptr() == value || edge.kind == Edge::Kind::ignored ||
           (edge.kind == Edge::Kind::node && pairs_[edge.value].object.ptr() == value);
  };
  return objects_.visit_parts(pairs_[index].object, *pairs_[index].shape, is_next) && place == end;
}

nb::object Comparison::differences(Index index, Likeness likeness) {
  const Node& node = survey_.nodes[index];
  const nb::object holder = pairs_[index].object;
  const Index first = node.first_edge, end = first + node.edge_count;
  std::unordered_map<Digest, Index> by_key;  // Made only if the parts are out of step.
  const auto find = [&](Digest key, Index expected) {
    if (expected < end && survey_.edges[expected].key == key) return expected;
    if (by_key.empty()) {
      for (Index edge = first; edge < end; ++edge) by_key.emplace(survey_.edges[edge].key, edge);
    }
    const auto found = by_key.find(key);
    return found == by_key.end() ? kNone : found->second;
  };

  nb::list changed, removed;
  std::vector<bool> is_present(node.edge_count);
  Index expected = first, place = 0;
  bool is_reordered = false, has_new_item = false;
  for (const Part& part : objects_.parts_of(holder)) {
    const Index edge = find(part.digest, expected);
    if (edge != kNone) {
      is_reordered |= part.is_item && (edge < expected || has_new_item);
      is_present[edge - first] = true;
      seen_[edge].key = part.key;
      expected = edge + 1;
    }
    has_new_item |= part.is_item && edge == kNone;
    const bool is_same = edge == kNone ? !part.is_item && ignored_.contains(part.key)
                                       : accepts(edge, part.value, likeness);
    if (!is_same) {
      changed.append(nb::make_tuple(part.is_item, part.key ? part.key : nb::int_(place), part.value,
                                    edge == kNone ? nb::none() : what_was(survey_.edges[edge])));
    }
    place += part.key ? 0 : 1;
  }
  for (Index edge = first; edge < end; ++edge) {
    const Edge& gone = survey_.edges[edge];
    if (!is_present[edge - first] && gone.kind != Edge::Kind::ignored) {
      removed.append(nb::make_tuple(gone.is_item, gone.key, what_was(gone)));
    }
  }
  is_reordered &= pairs_[index].shape->items == Items::mapping;
  if (changed.empty() && removed.empty() && !is_reordered) return {};
  return nb::make_tuple(index, holder, changed, removed, is_reordered);
}

// None for None, the module of a module, a class or a function, and otherwise "".
nb::object Comparison::what_was(const Edge& edge) const {
  if (edge.kind == Edge::Kind::leaf && edge.value == none_) return nb::none();
  const bool is_named = edge.kind == Edge::Kind::node && survey_.nodes[edge.value].is_named != 0;
  return nb::cast(is_named ? owner_of(static_cast<Index>(edge.value)) : "");
}

bool Comparison::accepts(Index place, nb::handle value, Likeness likeness) {
  const Edge& edge = survey_.edges[place];
  if (edge.kind == Edge::Kind::ignored || seen_[place].value.is(value)) return true;
  if (edge.kind == Edge::Kind::unique) return false;
  const auto index = static_cast<Index>(edge.value);
  if (edge.kind == Edge::Kind::node && pairs_[index].object.is(value)) return true;

  const std::optional<Digest> leaf = objects_.leaf_digest(value);
  if (edge.kind == Edge::Kind::leaf || leaf) {
    if (edge.kind != Edge::Kind::leaf || leaf != edge.value) return false;
  } else {
    const Shape& shape = objects_.shape_of(value);
    if (!shape.is_fixed && try_pairing(index, value, shape, likeness)) return true;
    // Caches decide whether two equal immutable objects are one, so that need not agree.
    const bool is_plain_value = !shape.has_identity && !shape.is_volatile && !shape.has_parts();
    if (!shape.is_fixed && !is_plain_value) return false;
    const std::optional<Label> label = objects_.label_of(value);
    if (!label || label->digest != survey_.nodes[index].label) return false;
    if (!accepts_parts(survey_.nodes[index], value, likeness)) return false;
    if (shape.is_named) try_pairing(index, value, shape, likeness);
  }
  seen_[place].value = nb::borrow(value);
  return true;
}

bool Comparison::accepts_parts(const Node& node, nb::handle value, Likeness likeness) {
  const std::vector<Part> parts = objects_.parts_of(value);
  if (parts.size() != node.edge_count) return false;
  if (objects_.shape_of(value).items == Items::members) {
    Digest sum = 0;
    for (Index place = 0; place < node.edge_count; ++place) {
      sum += parts[place].digest - survey_.edges[node.first_edge + place].key;
    }
    return sum == 0;
  }
  bool is_same = true;
  // It goes on after a difference, to pair the other parts.
  for (Index place = 0; place < node.edge_count; ++place) {
    const Index edge = node.first_edge + place;
    is_same &= parts[place].digest == survey_.edges[edge].key &&
               accepts(edge, parts[place].value, likeness);
  }
  return is_same;
}

bool Comparison::try_pairing(Index index, nb::handle value, const Shape& shape, Likeness likeness) {
  const Node& node = survey_.nodes[index];
  if (pairs_[index].object || indices_.contains(value.ptr())) return false;
  const std::optional<Label> label = objects_.label_of(value);
  if (!label || label->digest != node.label) return false;
  const bool may_differ = likeness == Likeness::similar && shape.has_identity;
  if (node.content != 0 && !may_differ && objects_.digest_of(value, 1) != node.content)
    return false;
  pairs_[index] = {nb::borrow(value), &shape};
  indices_.emplace(value.ptr(), index);
  if (node.is_open != 0 && !shape.is_fixed) unread_.push_back(index);
  return true;
}

Index Comparison::node_of(nb::handle object) const {
  const auto found = indices_.find(object.ptr());
  return found == indices_.end() ? kNone : found->second;
}

Index Comparison::displaced_node_of(nb::handle object) {
  const std::optional<Label> label = objects_.label_of(object);
  for (Index index = 0; label && index < pairs_.size(); ++index) {
    if (survey_.nodes[index].label == label->digest && !pairs_[index].object) return index;
  }
  return kNone;
}

nb::tuple Comparison::path_to(Index index) const {
  std::vector<Digest> keys;
  for (; survey_.nodes.at(index).parent != kNone; index = survey_.nodes[index].parent) {
    keys.push_back(survey_.nodes[index].key);
  }
  std::ranges::reverse(keys);
  return nb::make_tuple(owner_of(index), keys);
}

const std::string& Comparison::owner_of(Index index) const {
  return survey_.owners[survey_.nodes.at(index).owner];
}

nb::list Comparison::instances_of(nb::handle type) const {
  nb::list found;
  for (const Pair& pair : pairs_) {
    if (pair.object && pair.shape->type.is(type)) found.append(pair.object);
  }
  return found;
}

}  // namespace feedline::graph
