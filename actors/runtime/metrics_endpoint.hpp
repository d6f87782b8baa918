#pragma once

#include <functional>
#include <memory>
#include <string>

#include "actors/protocol/reading.hpp"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace feedline::runtime {

struct MetricsAddress {
  // Takes "PORT", which means loopback, or "HOST:PORT". Throws std::invalid_argument.
  static MetricsAddress parse(const std::string& text, int port_offset = 0);

  std::string text() const { return host + ":" + std::to_string(port); }

  std::string host;
  int port = 0;
};

// Serves /metrics. `read` is called for each scrape, on one of the server's threads.
class MetricsEndpoint {
 public:
  MetricsEndpoint(const MetricsAddress& address, std::function<protocol::Readings()> read);
  ~MetricsEndpoint();

 private:
  std::shared_ptr<prometheus::Collectable> source_;
  std::unique_ptr<prometheus::Exposer> server_;
};

}  // namespace feedline::runtime
