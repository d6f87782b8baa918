#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace feedline::runtime {

inline constexpr const char* kKeyFileVariable = "FEEDLINE_KEY_FILE";

// A pool's secret, as the two CURVE key pairs that derive from it. Its file has one line:
// "feedline-key-v1:" and 32 random bytes in base64.
struct PoolKey {
  using Bytes = std::array<std::uint8_t, 32>;

  struct Pair {
    Bytes secret{};
    Bytes public_key{};
  };

  // Both throw std::runtime_error. write_new() never replaces a file.
  static PoolKey read(const std::string& path);
  static void write_new(const std::string& path);

  Pair listener;
  Pair dialler;
};

}  // namespace feedline::runtime
