#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "actors/protocol/messages.hpp"

// On the wire a message is the msgpack array [protocol version, tag, [fields...]].
namespace feedline::protocol {

inline constexpr unsigned kProtocolVersion = 3;

// A peer sent what the protocol does not allow. It costs the peer its link.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Both throw ProtocolError, and leave attachments to the transport.
std::string encode(const Message& message);
Message decode(std::string_view bytes);

// What travels beside the message.
std::span<const Attachment> attachments_of(const Message& message);

// Throws ProtocolError if the message has no room for another.
void attach(Message& message, Attachment attachment);

}  // namespace feedline::protocol
