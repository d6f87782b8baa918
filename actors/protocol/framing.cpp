#include "actors/protocol/framing.hpp"

#include <bit>
#include <charconv>
#include <cstring>

#include "actors/protocol/codec.hpp"

namespace feedline::protocol::frame {
namespace {

static_assert(std::endian::native == std::endian::little);

std::string_view take(std::string_view& body, std::size_t bytes) {
  if (body.size() < bytes) throw ProtocolError("a frame is cut short");
  const std::string_view front = body.substr(0, bytes);
  body.remove_prefix(bytes);
  return front;
}

}  // namespace

// The error is worded for the sender, to whom it goes.
Opening Opening::read(std::string_view body) {
  unsigned version = 0;
  const auto [rest, error] = std::from_chars(body.begin(), body.end(), version);
  if (error != std::errc()) throw ProtocolError("a connection must begin with its version");
  if (version != kProtocolVersion) {
    throw ProtocolError("it speaks protocol version " + std::to_string(kProtocolVersion) +
                        " and this program version " + std::to_string(version) +
                        "; upgrade feedline " + (version > kProtocolVersion ? "there" : "here"));
  }
  return {rest == body.end() ? "" : as_label({rest + 1, body.end()})};
}

std::string Opening::frame() const {
  return kOpen + std::to_string(kProtocolVersion) + (relay_to.empty() ? "" : " ") + relay_to;
}

void append_number(std::string& frame, std::uint32_t number) {
  frame.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_message(std::string& frame, const Message& message) {
  const std::string bytes = encode(message);
  append_number(frame, static_cast<std::uint32_t>(bytes.size()));
  frame += bytes;
}

std::uint32_t take_number(std::string_view& body) {
  std::uint32_t number = 0;
  std::memcpy(&number, take(body, sizeof number).data(), sizeof number);
  return number;
}

Message take_message(std::string_view& body) {
  const std::uint32_t bytes = take_number(body);
  return decode(take(body, bytes));
}

std::optional<std::uint64_t> bulk_bytes(const Message& message) {
  if (const auto* part = std::get_if<Part>(&message)) return part->bytes;
  if (const auto* input = std::get_if<Input>(&message); input != nullptr && input->bytes > 0) {
    return input->bytes;
  }
  const auto* result = std::get_if<Result>(&message);
  if (result != nullptr && result->slot != kNoSlot) return result->outcome.bytes;
  return std::nullopt;
}

}  // namespace feedline::protocol::frame
