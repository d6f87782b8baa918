#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "actors/protocol/tensor.hpp"

// Between an array's values and the uint8 levels as which it travels.
namespace feedline::pipeline {

// Writes the values of a run of levels that begins at element `first` of the array `values`.
void look_up(const protocol::TableLookup& lookup, std::span<const std::uint8_t> levels,
             std::uint64_t first, std::byte* values);

// The reverse, if each channel's values are among 256 evenly spaced ones, as those of a uint8 image
// are after any scaling or normalising. Every value is checked, so look_up() gives the same bits.
std::optional<protocol::TableLookup> find_levels(std::span<const float> values,
                                                 std::uint64_t channel_stride,
                                                 std::uint8_t* levels);

}  // namespace feedline::pipeline
