#pragma once

#include <map>
#include <string>
#include <vector>

#include "actors/protocol/fields.hpp"

namespace feedline::protocol {

// The present value of one metric series. As in Prometheus, a name that ends in "_total" is a
// counter and any other a gauge.
struct Reading {
  std::string name;
  std::string help;
  double value = 0;
  std::map<std::string, std::string> labels = {};
  FEEDLINE_FIELDS(name, help, value, labels)
};

using Readings = std::vector<Reading>;

}  // namespace feedline::protocol
