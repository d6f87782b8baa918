#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

// What one peer may ask of another. Going past a limit costs the peer its link. docs/pools.md lists
// them for users.
namespace feedline::protocol {

// A peer sent what the protocol does not allow. It costs the peer its link.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t kMaxMessageBytes = 8U << 20U;
inline constexpr std::size_t kMaxNesting = 12;
// These bound what a message takes once decoded.
inline constexpr std::size_t kMaxValues = 1U << 20U;
inline constexpr std::size_t kMaxContainers = 1U << 17U;
inline constexpr std::size_t kMaxAttachments = 64;

inline constexpr std::uint64_t kMaxSamplesPerTask = 1U << 18U;
inline constexpr std::uint64_t kMaxPayloadBytes = 4U << 20U;

inline constexpr std::size_t kMaxPeers = 8192;  // Of one broker or worker.
inline constexpr std::size_t kMaxTasksPerClient = 1U << 18U;
inline constexpr std::uint64_t kMaxQueuedBytes = 1U << 30U;  // Of a client's tasks, or a link's.
inline constexpr std::size_t kMaxJobsPerWorker = 4096;

inline constexpr std::size_t kMaxLabelBytes = 300;

// Text from or about a peer, made safe for a terminal or a log: short, and printable ASCII.
inline std::string as_label(std::string_view text) {
  std::string label(text.substr(0, kMaxLabelBytes));
  for (char& letter : label) {
    if (letter < ' ' || letter > '~') letter = '?';
  }
  return label;
}

}  // namespace feedline::protocol
