#include "actors/runtime/metrics_endpoint.hpp"

#include <civetweb.h>
#include <fmt/core.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <charconv>
#include <stdexcept>

namespace feedline::runtime {
namespace {

prometheus::MetricType type_of(const protocol::Reading& reading) {
  using enum prometheus::MetricType;
  if (!reading.buckets.empty()) return Histogram;
  return reading.name.ends_with("_total") ? Counter : Gauge;
}

std::string as_text(const protocol::Readings& readings) {
  std::vector<prometheus::MetricFamily> families;
  std::map<std::string, std::size_t> places;
  for (const protocol::Reading& reading : readings) {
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
                                 std::function<protocol::Readings()> read, Probes probes)
    : read_(std::move(read)), probes_(std::move(probes)) {
  const std::string port = address.text();
  // A silent caller holds a thread until its timeout, and must not make a probe fail.
  std::array<const char*, 7> options{"listening_ports",    port.c_str(), "num_threads", "4",
                                     "request_timeout_ms", "2000",       nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = answer;
  server_ = mg_start(&callbacks, this, options.data());
  if (server_ == nullptr) {
    throw std::runtime_error(fmt::format(
        "cannot serve metrics on {}: the port is taken or the address is not this host's; choose "
        "another metrics_port",
        port));
  }
}

MetricsEndpoint::~MetricsEndpoint() { mg_stop(server_); }

int MetricsEndpoint::answer(mg_connection* connection) noexcept {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto [status, text] = static_cast<const MetricsEndpoint*>(request.user_data)
                                  ->page(request.local_uri != nullptr ? request.local_uri : "");
  const std::string reply = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
      status, mg_get_response_code_text(connection, status), text.size(),
      std::string_view(request.request_method) == "HEAD" ? "" : text);
  mg_write(connection, reply.data(), reply.size());
  return status;
}

std::pair<int, std::string> MetricsEndpoint::page(const std::string& path) const {
  try {
    if (path == "/metrics") return {200, as_text(read_())};
    const auto probe = probes_.find(path);
    if (probe == probes_.end()) return {404, "the metrics are at /metrics\n"};
    const std::string fault = probe->second();
    return fault.empty() ? std::pair(200, std::string("ok\n")) : std::pair(503, fault + "\n");
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

}  // namespace feedline::runtime
