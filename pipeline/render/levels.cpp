#include "pipeline/render/levels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "pipeline/plan/value_table.hpp"

namespace feedline::pipeline {
namespace {

constexpr std::size_t kLevels = ValueTable::kLevels;
constexpr std::size_t kSampled = 1024;
constexpr std::size_t kMostAtOnce = 1024;

using Table = decltype(ValueTable::bits);

// Calls work(step, channel, start, count) for the elements from `first` to `end`, in runs that are
// of one channel and fit in the processor's cache, for as long as it gives true.
template <class Work>
bool for_each_run(std::uint64_t stride, std::uint64_t first, std::uint64_t end, Work work) {
  while (first < end) {
    const bool is_planar = stride > 1;
    const std::uint64_t most = is_planar ? stride - first % stride : kChannels * kMostAtOnce;
    const std::uint64_t count = std::min({end - first, most, kChannels * kMostAtOnce});
    if (is_planar) {
      if (!work(std::integral_constant<int, 1>(), first / stride % kChannels, first, count))
        return false;
    }
    for (std::uint64_t c = 0; !is_planar && c < std::min<std::uint64_t>(kChannels, count); ++c) {
      if (!work(std::integral_constant<int, kChannels>(), (first + c) % kChannels, first + c,
                (count - c + kChannels - 1) / kChannels))
        return false;
    }
    first += count;
  }
  return true;
}

template <class Element>
void write_values(const Table& table, std::uint64_t stride, std::span<const std::uint8_t> levels,
                  std::uint64_t first, std::byte* values) {
  for_each_run(stride, first, first + levels.size(),
               [&](auto step, std::size_t channel, std::uint64_t start, std::size_t count) {
                 const std::uint32_t* __restrict const row = &table[channel * kLevels];
                 const std::uint8_t* __restrict const in = &levels[start - first];
                 Element* __restrict const out = reinterpret_cast<Element*>(values) + start;
#pragma GCC unroll 8
                 for (std::size_t i = 0; i < count; ++i) out[i * step] = row[in[i * step]];
                 return true;
               });
}

// A value's level is its distance from `origin` in steps, modulo 256.
struct Spacing {
  float origin = 0;
  float steps_per_unit = 1;
};

std::optional<Spacing> spacing_of(std::span<const float> values, std::uint64_t stride,
                                  std::uint64_t channel) {
  std::vector<float> seen;
  const std::uint64_t own = values.size() / kChannels;
  for (std::uint64_t n = 0; n < kSampled; ++n) {
    const std::uint64_t i = n * 2654435761U % own;  // Scattered, so as to keep to no one column.
    seen.push_back(values[(i / stride * kChannels + channel) * stride + i % stride]);
    if (!std::isfinite(seen.back())) return std::nullopt;
  }
  std::ranges::sort(seen);
  seen.erase(std::unique(seen.begin(), seen.end()), seen.end());
  if (seen.size() > kLevels) return std::nullopt;
  float step = seen.size() > 1 ? seen.back() - seen.front() : 1;
  for (std::size_t i = 1; i < seen.size(); ++i) step = std::min(step, seen[i] - seen[i - 1]);
  return Spacing{seen.front(), 1 / step};
}

}  // namespace

void look_up(const protocol::TableLookup& lookup, std::span<const std::uint8_t> levels,
             std::uint64_t first, std::byte* values) {
  Table table{};
  std::memcpy(table.data(), lookup.table.data(), sizeof table);
  (lookup.dtype == protocol::DType::kFloat32
       ? write_values<std::uint32_t>
       : write_values<std::uint16_t>)(table, lookup.channel_stride, levels, first, values);
}

std::optional<protocol::TableLookup> find_levels(std::span<const float> values,
                                                 std::uint64_t channel_stride,
                                                 std::uint8_t* levels) {
  if (values.empty() || channel_stride == 0 || values.size() % (kChannels * channel_stride) != 0)
    return std::nullopt;
  std::array<Spacing, kChannels> spacings;
  Table table{};  // Until a level has been met it holds the origin, whose own level is 0.
  for (std::size_t channel = 0; channel < kChannels; ++channel) {
    const std::optional<Spacing> spacing = spacing_of(values, channel_stride, channel);
    if (!spacing) return std::nullopt;
    spacings[channel] = *spacing;
    std::fill_n(&table[channel * kLevels], kLevels, std::bit_cast<std::uint32_t>(spacing->origin));
  }
  const auto convert = [&](auto step, std::size_t channel, std::uint64_t start, std::size_t count) {
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
    const Spacing spacing = spacings[channel];
    const float* __restrict const in = &values[start];
    std::uint8_t* __restrict const out = levels + start;
    std::uint32_t* __restrict const row = &table[channel * kLevels];
    for (std::size_t i = 0; i < count; ++i) {
      const float steps = (in[i * step] - spacing.origin) * spacing.steps_per_unit;
      out[i * step] = std::bit_cast<std::uint32_t>(steps + kRounder);
    }
    std::uint32_t differences = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < count; ++i)
      differences |= row[out[i * step]] ^ std::bit_cast<std::uint32_t>(in[i * step]);
    for (std::size_t i = 0; differences != 0 && i < count; ++i) {
      const std::uint8_t level = out[i * step];
      const auto bits = std::bit_cast<std::uint32_t>(in[i * step]);
      if (level != 0 && row[level] == row[0]) row[level] = bits;
      if (row[level] != bits) return false;
    }
    return true;
  };
  if (!for_each_run(channel_stride, 0, values.size(), convert)) return std::nullopt;
  return protocol::TableLookup{protocol::DType::kFloat32,
                               channel_stride,
                               {reinterpret_cast<const char*>(table.data()), sizeof table}};
}

}  // namespace feedline::pipeline
