#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "actors/protocol/messages.hpp"

// The frames of a ZeroMQ connection. Each starts with a byte that gives its kind. The first four
// kinds keep their meaning in every version, so that any two programs can tell which is the older.
// All that reads them throws ProtocolError.
namespace feedline::protocol::frame {

inline constexpr char kOpen = 'O';      // The dialler's first: see Opening.
inline constexpr char kClose = 'C';     // With a reason, or none.
inline constexpr char kRefusal = 'R';   // With what the receiver did wrong.
inline constexpr char kBeat = 'B';      // Says only that the sender is alive.
inline constexpr char kMessages = 'M';  // Each after its 32-bit length.
inline constexpr char kChunk = 'K';     // The next bytes of the last message's bulk.
inline constexpr char kGrant = 'G';     // A 32-bit count of bytes taken, which may be sent again.

inline constexpr std::size_t kMaxBytes = kMaxMessageBytes + (128U << 10U);

// The protocol version in decimal, and then a space and `relay_to` if there is one.
struct Opening {
  static Opening read(std::string_view body);
  std::string frame() const;

  std::string relay_to = {};  // The address of the worker to which a broker is to pass it on.
};

void append_number(std::string& frame, std::uint32_t number);
void append_message(std::string& frame, const Message& message);

// These take their value off the front of `body`.
std::uint32_t take_number(std::string_view& body);
Message take_message(std::string_view& body);

// The size of the attachment that follows this message in chunks, if it has one.
std::optional<std::uint64_t> bulk_bytes(const Message& message);

}  // namespace feedline::protocol::frame
