#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "actors/protocol/fields.hpp"

namespace feedline::protocol {

struct Bucket {
  double bound = 0;
  std::uint64_t count = 0;  // Of the values up to the bound.
  FEEDLINE_FIELDS(bound, count)
};

// The present value of one metric series. One with buckets is a histogram, whose value is its sum.
// Otherwise, as in Prometheus, a name that ends in "_total" is a counter and any other a gauge.
struct MetricValue {
  std::string name;
  std::string help;
  double value = 0;
  std::map<std::string, std::string> labels = {};
  std::vector<Bucket> buckets = {};  // The last has no bound.
  FEEDLINE_FIELDS(name, help, value, labels, buckets)
};

using MetricValues = std::vector<MetricValue>;

}  // namespace feedline::protocol
