#pragma once

#include <limits>

#include "python/bindings/graph/objects.hpp"

namespace feedline::graph {

using Index = std::uint32_t;
inline constexpr Index kNone = std::numeric_limits<Index>::max();

struct Node {
  Digest label, content;
  Digest key;    // Under which its parent holds it.
  Index parent;  // kNone for a module of sys.modules.
  Index owner;   // The module that defined it, or else the one that holds it.
  Index first_edge, edge_count;
  Index is_open;  // Whether its parts were read.
  Index is_named;
};

struct Edge {
  enum class Kind : std::uint8_t { leaf, node, unique, ignored };

  Digest key;
  Digest value;  // A leaf's digest, or a node's index.
  Kind kind;
  bool is_item;
};

// All that a process's modules lead to. The first nodes are the modules.
struct Survey {
  std::vector<Node> nodes;
  std::vector<Edge> edges;
  std::vector<std::string> owners;

  // `is_open(module)` says whether to read the data that a module holds, and `ignored` names
  // attributes that never count.
  static Survey take(Objects& objects, const nb::dict& modules, const nb::callable& is_open,
                     const nb::set& ignored);

  // For a process of the same build.
  nb::tuple to_python() const;
  static Survey from_python(const nb::tuple& fields);
};

}  // namespace feedline::graph
