#include "trainer_client/settings/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <stdexcept>

#include "actors/system/host.hpp"
#include "actors/system/tcp_address.hpp"
#include "feedline/error.hpp"
#include "trainer_client/settings/launcher.hpp"

namespace feedline::client {
namespace {

// By default the batches made ahead may take this part of a rank's memory.
constexpr std::uint64_t kMemoryShares = 4;

std::uint64_t in_range(std::string_view name, std::int64_t value, std::int64_t lowest,
                       std::int64_t highest) {
  if (value < lowest || value > highest) {
    throw std::invalid_argument(
        fmt::format("{} must be from {} to {}, got {}", name, lowest, highest, value));
  }
  return value;
}

std::optional<int> parse_device(std::string_view name) {
  if (name == "cpu") return std::nullopt;
  if (name == "cuda") return -1;  // The current one.
  constexpr std::string_view kPrefix = "cuda:";
  int ordinal = -1;
  if (name.starts_with(kPrefix) &&
      std::from_chars(name.begin() + kPrefix.size(), name.end(), ordinal).ptr == name.end() &&
      ordinal >= 0) {
    return ordinal;
  }
  throw std::invalid_argument(
      fmt::format(R"(device must be "cpu", "cuda" or "cuda:N", got {:?})", name));
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

PoolChoice choose_pool(const std::string& option, std::uint32_t executors) {
  const std::string broker = option.empty() ? variable("FEEDLINE_BROKER") : option;
  if (broker.empty()) return std::nullopt;
  const auto address =
      sys::TcpAddress::parse(broker, option.empty() ? "FEEDLINE_BROKER" : "broker");
  if (executors == 0) return std::nullopt;
  try {
    return SharedPool{address.text(), runtime::PoolKey::read(variable(runtime::kKeyFileVariable))};
  } catch (const std::runtime_error& error) {
    throw Error(error.what());
  }
}

}  // namespace

Settings::Settings(const LoaderOptions& options, std::uint64_t dataset_size)
    : on_error(static_cast<protocol::OnError>(options.on_error)),
      cuda_device(parse_device(options.device)) {
  const Shard& shard = options.shard;
  order.size = dataset_size;
  order.batch_size = in_range("batch_size", options.batch_size, 1, protocol::kMaxSamplesPerTask);
  order.shuffle = options.shuffle;
  order.seed = options.seed;
  order.drop_last = options.drop_last;
  order.world_size = in_range("shard's world_size", shard.world_size, 1, 1 << 30);
  order.rank = in_range("shard's rank", shard.rank, 0, shard.world_size - 1);
  order.remainder = options.uneven == Uneven::kPad    ? IndexSequence::Remainder::kPad
                    : options.uneven == Uneven::kDrop ? IndexSequence::Remainder::kDrop
                                                      : IndexSequence::Remainder::kExact;

  const Launch launch = Launch::detect(shard.world_size);
  const sys::Resources host = sys::available_resources();
  const std::int64_t share = launch.cpus.value_or(host.cpus_for_one_of(launch.local_ranks));
  cpus = std::clamp<std::int64_t>(share, 1, std::min<std::int64_t>(host.cpus, kMaxExecutors));
  executors = in_range("num_workers", options.num_workers.value_or(cpus), 0, kMaxExecutors);
  memory_bytes = host.memory_bytes / launch.local_ranks;
  prefetch_bytes = options.prefetch_bytes ? in_range("prefetch_bytes", *options.prefetch_bytes, 1,
                                                     std::numeric_limits<std::int64_t>::max())
                                          : memory_bytes / kMemoryShares;
  if (options.sample_timeout) {
    sample_timeout_seconds = *options.sample_timeout;
    if (!(sample_timeout_seconds > 0)) {
      throw std::invalid_argument(
          fmt::format("sample_timeout must be above 0 seconds, got {}", sample_timeout_seconds));
    }
    if (executors == 0) {
      throw std::invalid_argument(
          "sample_timeout needs an executor to kill, and num_workers=0 has none; leave one of them "
          "out");
    }
  }

  pool = choose_pool(options.broker, executors);
  const std::string port =
      options.metrics_port.empty() ? variable("FEEDLINE_METRICS_PORT") : options.metrics_port;
  if (!port.empty())
    metrics = runtime::MetricsAddress::parse(port, static_cast<int>(launch.local_rank));
}

}  // namespace feedline::client
