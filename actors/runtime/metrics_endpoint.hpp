#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "actors/protocol/reading.hpp"
#include "actors/runtime/page_server.hpp"

namespace feedline::runtime {

struct MetricsAddress {
  // Takes "PORT", which means loopback, or "HOST:PORT". Throws std::invalid_argument.
  static MetricsAddress parse(const std::string& text, int port_offset = 0);

  std::string text() const { return host + ":" + std::to_string(port); }

  std::string host;
  int port = 0;
};

// Serves /metrics, and any probes. Its functions are called on the server's own thread.
class MetricsEndpoint {
 public:
  // By path. Each gives what is wrong, which is answered with 503, or else nothing.
  using Probes = std::map<std::string, std::function<std::string()>>;

  MetricsEndpoint(const MetricsAddress& address, std::function<protocol::Readings()> read,
                  Probes probes = {});
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;

 private:
  PageServer::Page page(const std::string& path) const;

  std::function<protocol::Readings()> read_;
  Probes probes_;
  std::optional<PageServer> server_;
};

}  // namespace feedline::runtime
