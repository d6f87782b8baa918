#pragma once

#include <tuple>

// Lists a struct's fields once; wire.hpp derives the encoding from the list. Fields travel by
// position, and a reader ignores extra ones and defaults missing ones, so add new ones at the end.
#define FEEDLINE_FIELDS(...)                      \
  auto fields() { return std::tie(__VA_ARGS__); } \
  auto fields() const { return std::tie(__VA_ARGS__); }
