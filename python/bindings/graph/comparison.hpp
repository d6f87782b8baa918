#pragma once

#include <deque>

#include "python/bindings/graph/survey.hpp"

namespace feedline::graph {

// Pairs this process's objects with the nodes of another's survey, and finds where they differ.
//
// No object is paired with two nodes. Any such pairing leads to the right state once the
// differences are applied; a better one only makes them fewer. Pairs are kept between calls, so
// that most of a later call is a comparison of pointers.
class Comparison {
 public:
  Comparison(Survey survey, nb::object classify, nb::set ignored);

  // For each object that differs from its node: (node, object, changed, removed, is_reordered).
  // A change is (is_item, key or place, value, was), and a removal is (is_item, digest, was).
  nb::list compare(const nb::dict& modules);

  Index node_of(nb::handle object) const;
  // The node of a class or a C function that the libraries here no longer hold.
  Index displaced_node_of(nb::handle object);
  // A module's name, and the digests of the keys that lead from it.
  nb::tuple path_to(Index index) const;
  const std::string& owner_of(Index index) const;
  nb::list instances_of(nb::handle type) const;

 private:
  struct Pair {
    nb::object object;
    const Shape* shape = nullptr;
  };
  // What was last found equal to an edge's key, and to its value unless that is paired.
  struct Seen {
    nb::object key, value;
  };
  enum class Likeness : std::uint8_t { equal, similar };

  // Lists those to read again. False if an object that is compared whole has changed.
  bool find_changed();
  void unpair(Index index);
  bool is_as_seen(Index index) const;
  nb::object differences(Index index, Likeness likeness);
  bool accepts(Index place, nb::handle value, Likeness likeness);
  bool accepts_parts(const Node& node, nb::handle value, Likeness likeness);
  bool try_pairing(Index index, nb::handle value, const Shape& shape, Likeness likeness);
  nb::object what_was(const Edge& edge) const;

  Survey survey_;
  Objects objects_;
  nb::set ignored_;
  Digest none_;
  std::vector<Pair> pairs_;  // For each node.
  std::vector<Seen> seen_;   // For each edge.
  std::unordered_map<PyObject*, Index> indices_;
  std::deque<Index> unread_;
};

}  // namespace feedline::graph
