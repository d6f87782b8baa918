#pragma once

#include <span>
#include <string>
#include <string_view>

#include "actors/protocol/messages.hpp"

// On the wire a message is the msgpack array [protocol version, tag, [fields...]].
namespace feedline::protocol {

inline constexpr unsigned kProtocolVersion = 5;

// Both throw ProtocolError, and leave attachments to the transport.
std::string encode(const Message& message);
Message decode(std::string_view bytes);

// What travels beside the message.
std::span<const Attachment> attachments_of(const Message& message);

// Throws ProtocolError if the message has no room for another.
void attach(Message& message, Attachment attachment);

// As a Python job's reply carries them.
std::string encode_losses(const Losses& losses);
Losses decode_losses(std::string_view bytes);

}  // namespace feedline::protocol
