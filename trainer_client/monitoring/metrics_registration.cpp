#include "trainer_client/monitoring/metrics_registration.hpp"

#include <unistd.h>

#include <map>
#include <mutex>

#include "actors/system/process_local.hpp"
#include "feedline/error.hpp"
#include "trainer_client/pool/client.hpp"

namespace feedline::client {
namespace {

using protocol::MetricValues;

struct Registry {
  std::mutex mutex;
  std::map<std::size_t, std::function<MetricValues()>> loaders;
  std::weak_ptr<void> endpoint;
  std::string address;
};

// Unlike the registry, a fork inherits this, as it does the listening socket.
struct {
  std::string address;
  pid_t process = 0;
} last_served;

bool is_served_by_parent(const runtime::MetricsAddress& address) {
  return last_served.process != ::getpid() && last_served.address == address.text();
}

MetricValues read_all() {
  MetricValues all;
  if (const auto client = Client::if_running(std::nullopt))
    all = client->ask(&ClientCore::pool_metrics);
  auto& registry = sys::per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  for (const auto& [label, read] : registry.loaders) {
    for (protocol::MetricValue& reading : read()) {
      reading.labels["loader"] = std::to_string(label);
      all.push_back(std::move(reading));
    }
  }
  return all;
}

}  // namespace

MetricsRegistration::MetricsRegistration(std::function<MetricValues()> read,
                                         const std::optional<runtime::MetricsAddress>& address) {
  auto& registry = sys::per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  if (address) {
    endpoint_ = registry.endpoint.lock();
    if (!endpoint_) {
      try {
        registry.endpoint = endpoint_ = runtime::open_metrics_endpoint(*address, read_all);
      } catch (const std::runtime_error& error) {
        if (!is_served_by_parent(*address)) throw Error(error.what());
      }
      registry.address = address->text();
      if (endpoint_) last_served = {registry.address, ::getpid()};
    } else if (registry.address != address->text()) {
      throw Error("this process already serves every loader's metrics on " + registry.address +
                  ", so it cannot use " + address->text() +
                  "; pass the same metrics_port, or none");
    }
  }
  while (registry.loaders.contains(label_)) ++label_;
  registry.loaders[label_] = std::move(read);
}

// The endpoint goes after the lock is released, since it waits for scrapes that need the lock.
MetricsRegistration::~MetricsRegistration() {
  auto& registry = sys::per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  registry.loaders.erase(label_);
}

}  // namespace feedline::client
