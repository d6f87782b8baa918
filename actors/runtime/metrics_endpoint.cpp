#include "actors/runtime/metrics_endpoint.hpp"

#include <fmt/core.h>
#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <charconv>
#include <map>
#include <stdexcept>

namespace feedline::runtime {
namespace {

class ReadingsSource : public prometheus::Collectable {
 public:
  explicit ReadingsSource(std::function<protocol::Readings()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families;
    std::map<std::string, std::size_t> places;
    for (const protocol::Reading& reading : read_()) {
      const auto [place, is_new] = places.try_emplace(reading.name, families.size());
      if (is_new) {
        const auto type = reading.name.ends_with("_total") ? prometheus::MetricType::Counter
                                                           : prometheus::MetricType::Gauge;
        families.push_back({reading.name, reading.help, type, {}});
      }
      prometheus::ClientMetric& series = families[place->second].metric.emplace_back();
      series.counter.value = series.gauge.value = reading.value;
      for (const auto& [name, value] : reading.labels) series.label.push_back({name, value});
    }
    return families;
  }

 private:
  std::function<protocol::Readings()> read_;
};

}  // namespace

MetricsAddress MetricsAddress::parse(const std::string& text, int port_offset) {
  const std::size_t colon = text.rfind(':');
  const bool bare = colon == std::string::npos;
  MetricsAddress address{bare ? "127.0.0.1" : text.substr(0, colon)};
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + (bare ? 0 : colon + 1), end, address.port);
  // The server would read a comma as a list of addresses.
  if (parsed.ptr != end || address.port < 1 || address.port > 65535 - port_offset ||
      address.host.empty() || address.host.find(',') != std::string::npos) {
    throw std::invalid_argument(
        fmt::format("metrics_port must be PORT or HOST:PORT, with a port from 1 to {}, got '{}'",
                    65535 - port_offset, text));
  }
  address.port += port_offset;
  return address;
}

MetricsEndpoint::MetricsEndpoint(const MetricsAddress& address,
                                 std::function<protocol::Readings()> read)
    : source_(std::make_shared<ReadingsSource>(std::move(read))) {
  try {
    server_ = std::make_unique<prometheus::Exposer>(address.text(), 1);
  } catch (const std::exception&) {
    throw std::runtime_error(fmt::format(
        "cannot serve metrics on {}: the port is taken or the address is not this host's; choose "
        "another metrics_port",
        address.text()));
  }
  server_->RegisterCollectable(source_);
}

MetricsEndpoint::~MetricsEndpoint() = default;

}  // namespace feedline::runtime
