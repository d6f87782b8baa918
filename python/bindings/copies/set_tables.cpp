#include <nanobind/nanobind.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

// Reads and rebuilds the hash table of a set. The order of a set is the order of its table, which
// depends on the set's whole history, so adding the same items to a new one does not repeat it.
namespace feedline::python {
namespace {

namespace nb = nanobind;

// CPython's layout, which the stable ABI does not promise. find_tombstone() checks it.
struct Entry {
  PyObject* key;
  Py_hash_t hash;
};
struct Set {
  PyObject header;
  Py_ssize_t fill;  // Items and tombstones.
  Py_ssize_t used;
  Py_ssize_t mask;
  Entry* table;
  Py_hash_t own_hash;
  Py_ssize_t finger;  // Where pop() goes on from.
  std::array<Entry, 8> small_table;
  PyObject* weak_references;
};

constexpr Py_hash_t kRemoved = -1;
constexpr std::size_t kNeighbours = 9;  // That a lookup tries before it jumps.
constexpr std::size_t kMostRearranged = 256;

struct Place {
  std::size_t slot;
  Py_hash_t hash;
};

// As bytes it is the places, and then one more that holds the size and the finger.
struct Layout {
  std::size_t size = 0;
  Py_ssize_t finger = 0;
  std::vector<Place> places;  // By slot.
};

PyObject* tombstone = nullptr;        // Null if sets are not laid out as above.
std::size_t spare_slots = 4U << 20U;  // That rearranging may still add to this process's tables.

Set& inside(nb::handle set) { return *reinterpret_cast<Set*>(set.ptr()); }

PyObject* find_tombstone() {
  nb::set probe;
  if (nb::cast<std::size_t>(probe.type().attr("__basicsize__")) != sizeof(Set)) return nullptr;
  probe.add(3);
  probe.add(5);
  probe.discard(3);
  const Set& set = inside(probe);
  const bool is_known = set.fill == 2 && set.used == 1 && set.mask == 7 &&
                        set.table == set.small_table.data() && set.table[5].hash == 5 &&
                        set.table[3].hash == kRemoved;
  return is_known ? set.table[3].key : nullptr;
}

void require_set(nb::handle set) {
  if (!PyAnySet_Check(set.ptr())) throw nb::type_error("it is not a set");
}

nb::tuple read(nb::handle items) {
  require_set(items);
  if (tombstone == nullptr) return nb::make_tuple(nb::list(items), nb::bytes("", 0));
  nb::list keys;  // Made first, since that may collect garbage, and so run any code.
  const Set& set = inside(items);
  const auto size = static_cast<std::size_t>(set.mask) + 1;
  std::vector<Place> places;
  places.reserve(set.fill + 1);
  for (std::size_t slot = 0; slot < size; ++slot) {
    const Entry& entry = set.table[slot];
    if (entry.key == nullptr) continue;
    places.push_back({slot, entry.hash});
    if (entry.key != tombstone) keys.append(nb::handle(entry.key));
  }
  places.push_back({size, set.finger});
  return nb::make_tuple(keys, nb::bytes(places.data(), places.size() * sizeof(Place)));
}

Layout parse(const nb::bytes& bytes, std::size_t items) {
  std::vector<Place> places(bytes.size() / sizeof(Place));
  std::memcpy(places.data(), bytes.c_str(), places.size() * sizeof(Place));
  const Place last = places.back();
  const auto is_out_of_order = [](const Place& a, const Place& b) { return a.slot >= b.slot; };
  const bool is_ordered = std::ranges::adjacent_find(places, is_out_of_order) == places.end();
  places.pop_back();
  const std::size_t removed = std::ranges::count(places, kRemoved, &Place::hash);
  if (!is_ordered || !std::has_single_bit(last.slot) || last.slot < 8 ||
      places.size() >= last.slot || places.size() != items + removed) {
    throw nb::value_error("this is not the layout of a set of these items");
  }
  return {last.slot, last.hash, std::move(places)};
}

// Gives whether any has changed, as one that comes from an address does. An item that refers back
// to the set may not be whole enough to be hashed yet, and keeps the hash that it had.
bool hash_again(Layout& layout, const nb::list& keys) {
  bool has_changed = false;
  std::size_t next = 0;
  for (Place& place : layout.places) {
    if (place.hash == kRemoved) continue;
    const Py_hash_t hash = PyObject_Hash(keys[next++].ptr());
    if (hash == -1) {
      PyErr_Clear();
    } else if (hash != place.hash) {
      place.hash = hash;
      has_changed = true;
    }
  }
  return has_changed;
}

// The first slots that a lookup tries.
std::vector<std::size_t> search_path(Py_hash_t hash, std::size_t size, std::size_t jumps) {
  std::vector<std::size_t> path;
  auto perturbation = static_cast<std::size_t>(hash);
  for (std::size_t slot = perturbation % size; jumps > 0; --jumps) {
    const std::size_t last = slot + kNeighbours < size ? slot + kNeighbours : slot;
    for (std::size_t each = slot; each <= last; ++each) path.push_back(each);
    perturbation >>= 5U;
    slot = (slot * 5 + 1 + perturbation) % size;
  }
  return path;
}

// Puts each item at the lowest slot on its path after the last item's, with tombstones to lead
// there. Some slots must stay empty, since they end the search for what is absent.
std::optional<Layout> arrange(std::span<const Place> items, std::size_t size, std::size_t jumps) {
  std::vector<std::optional<Py_hash_t>> slots(size);
  std::size_t lowest = 0;
  for (const Place& item : items) {
    const std::vector<std::size_t> path = search_path(item.hash, size, jumps);
    const auto chosen = std::ranges::min_element(
        path, {}, [&](std::size_t slot) { return slot < lowest ? size : slot; });
    if (*chosen < lowest) return std::nullopt;
    for (auto step = path.begin(); step != chosen; ++step) {
      slots[*step] = slots[*step].value_or(kRemoved);
    }
    slots[*chosen] = item.hash;
    lowest = *chosen + 1;
  }
  Layout layout{size, 0, {}};
  for (std::size_t slot = 0; slot < size; ++slot) {
    if (const auto& hash = slots[slot]) layout.places.push_back({slot, *hash});
  }
  if (layout.places.size() * 8 > size * 7) return std::nullopt;
  return layout;
}

// A layout with the same order for new hashes. Its size grows as the square of the items.
std::optional<Layout> rearrange(Layout old) {
  std::erase_if(old.places, [](const Place& place) { return place.hash == kRemoved; });
  const std::size_t items = old.places.size();
  if (items > kMostRearranged) return std::nullopt;
  const std::size_t first = std::bit_ceil(std::max<std::size_t>(32, 4 * items * items));
  for (std::size_t size = first; size <= std::min(16 * first, spare_slots); size *= 2) {
    for (const std::size_t jumps : {items + 1, 2 * items, 4 * items}) {
      if (auto layout = arrange(old.places, size, jumps)) {
        spare_slots -= size;
        return layout;
      }
    }
  }
  return std::nullopt;
}

void write(Set& set, const Layout& layout, const nb::list& keys) {
  if (set.fill != 0 || set.table != set.small_table.data()) throw nb::value_error("it is in use");
  if (layout.size > set.small_table.size()) {
    void* const table = PyMem_Calloc(layout.size, sizeof(Entry));
    if (table == nullptr) throw std::bad_alloc();
    set.table = static_cast<Entry*>(table);
  }
  for (const auto& [slot, hash] : layout.places) {
    PyObject* key = tombstone;
    if (hash != kRemoved) key = Py_NewRef(PyList_GetItem(keys.ptr(), set.used++));
    set.table[slot] = {key, hash};
  }
  set.fill = static_cast<Py_ssize_t>(layout.places.size());
  set.mask = static_cast<Py_ssize_t>(layout.size) - 1;
  set.finger = layout.finger;
}

// Gives false, and leaves the set empty, if the order cannot be had.
bool fill(nb::handle empty, const nb::list& keys, const nb::bytes& bytes) {
  require_set(empty);
  if (tombstone == nullptr || bytes.size() < sizeof(Place)) return false;
  std::optional layout = parse(bytes, keys.size());
  if (hash_again(*layout, keys)) layout = rearrange(std::move(*layout));
  if (layout) write(inside(empty), *layout, keys);
  return layout.has_value();
}

}  // namespace

void bind_set_tables(nb::module_& module) {
  tombstone = find_tombstone();
  module.def("read", read);
  module.def("fill", fill);
}

}  // namespace feedline::python

NB_MODULE(_set_tables, module) { feedline::python::bind_set_tables(module); }
