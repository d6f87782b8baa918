#include "actors/runtime/metrics_endpoint.hpp"

#include <fmt/core.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <charconv>
#include <stdexcept>

#include "actors/runtime/page_server.hpp"

namespace feedline::runtime {
namespace {

prometheus::MetricType type_of(const protocol::MetricValue& reading) {
  using enum prometheus::MetricType;
  if (!reading.buckets.empty()) return Histogram;
  return reading.name.ends_with("_total") ? Counter : Gauge;
}

std::string as_text(const protocol::MetricValues& metrics) {
  std::vector<prometheus::MetricFamily> families;
  std::map<std::string, std::size_t> places;
  for (const protocol::MetricValue& reading : metrics) {
    const auto [place, is_new] = places.try_emplace(reading.name, families.size());
    if (is_new) families.push_back({reading.name, reading.help, type_of(reading), {}});
    prometheus::ClientMetric& series = families[place->second].metric.emplace_back();
    series.counter.value = series.gauge.value = series.histogram.sample_sum = reading.value;
    for (const auto& [bound, count] : reading.buckets) {
      series.histogram.bucket.push_back({count, bound});
      series.histogram.sample_count = count;
    }
    for (const auto& [name, value] : reading.labels) series.label.push_back({name, value});
  }
  return prometheus::TextSerializer().Serialize(families);
}

Page page_at(const std::string& path, const std::function<protocol::MetricValues()>& read,
             const Probes& probes) {
  try {
    if (path == "/metrics") return {200, as_text(read())};
    const auto probe = probes.find(path);
    if (probe == probes.end()) return {404, "the metrics are at /metrics\n"};
    const std::string fault = probe->second();
    if (fault.empty()) return {200, "ok\n"};
    return {503, fault + "\n"};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

}  // namespace

MetricsAddress MetricsAddress::parse(const std::string& text, int port_offset) {
  const std::size_t colon = text.rfind(':');
  const bool bare = colon == std::string::npos;
  MetricsAddress address{bare ? "127.0.0.1" : text.substr(0, colon)};
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + (bare ? 0 : colon + 1), end, address.port);
  if (parsed.ptr != end || address.port < 1 || address.port > 65535 - port_offset ||
      address.host.empty() || address.host.find(',') != std::string::npos) {
    throw std::invalid_argument(
        fmt::format("metrics_port must be PORT or HOST:PORT, with a port from 1 to {}, got '{}'",
                    65535 - port_offset, text));
  }
  address.port += port_offset;
  return address;
}

std::shared_ptr<void> open_metrics_endpoint(const MetricsAddress& address,
                                            std::function<protocol::MetricValues()> read,
                                            Probes probes) {
  auto pages = [read = std::move(read), probes = std::move(probes)](const std::string& path) {
    return page_at(path, read, probes);
  };
  try {
    return serve_pages({address.host, address.port}, std::move(pages));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("cannot serve metrics on {}: the port is taken or the address is not this "
                    "host's ({}); choose another metrics_port",
                    address.text(), error.what()));
  }
}

}  // namespace feedline::runtime
