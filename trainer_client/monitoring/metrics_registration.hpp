#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "actors/protocol/metric_value.hpp"
#include "actors/runtime/metrics_endpoint.hpp"

namespace feedline::client {

// Puts a loader's metrics on the process's one endpoint, under the lowest free `loader` label. The
// endpoint runs while any loader that asked for it does, and also carries the private pool's
// metrics.
class MetricsRegistration {
 public:
  // `read` is called from the server's thread, never after destruction. Throws Error if the
  // endpoint cannot be opened, or is open at another address.
  MetricsRegistration(std::function<protocol::MetricValues()> read,
                      const std::optional<runtime::MetricsAddress>& address);
  MetricsRegistration(const MetricsRegistration&) = delete;
  MetricsRegistration& operator=(const MetricsRegistration&) = delete;
  ~MetricsRegistration();

 private:
  std::shared_ptr<void> endpoint_;
  std::size_t label_ = 0;
};

}  // namespace feedline::client
