#pragma once

#include <tuple>

// Lists the fields of a struct once, for msgpack_adaptors.hpp to encode. Fields travel by
// position, and a reader ignores extra ones and defaults missing ones, so add new ones at the end.
#define FEEDLINE_FIELDS(...)                      \
  auto fields() { return std::tie(__VA_ARGS__); } \
  auto fields() const { return std::tie(__VA_ARGS__); }
