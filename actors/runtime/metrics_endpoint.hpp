#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "actors/protocol/metric_value.hpp"

namespace feedline::runtime {

struct MetricsAddress {
  // Takes "PORT", which means loopback, or "HOST:PORT". Throws std::invalid_argument.
  static MetricsAddress parse(const std::string& text, int port_offset = 0);

  std::string text() const { return host + ":" + std::to_string(port); }

  std::string host;
  int port = 0;
};

// By path. Each gives what is wrong, which is answered with 503, or else nothing.
using Probes = std::map<std::string, std::function<std::string()>>;

// Serves /metrics, and any probes, for as long as the result lives. The functions are called on the
// server's own thread.
[[nodiscard]] std::shared_ptr<void> open_metrics_endpoint(
    const MetricsAddress& address, std::function<protocol::MetricValues()> read,
    Probes probes = {});

}  // namespace feedline::runtime
