#include "actors/protocol/codec.hpp"

#include <array>
#include <tuple>
#include <utility>

#include "actors/protocol/msgpack_adaptors.hpp"

namespace feedline::protocol {
namespace {

// Whatever a message this short claims, unpack_limit holds it to a few megabytes.
constexpr std::size_t kHarmlessBytes = 4096;

// msgpack allocates for the length that a container claims. This first pass allocates nothing, and
// succeeds only if every claimed element is really there.
class ShapeCheck : public msgpack::null_visitor {
 public:
  bool start_array(std::uint32_t size) { return enter(size); }
  bool start_map(std::uint32_t size) { return enter(2 * std::size_t{size}); }
  bool end_array() { return depth_-- > 0; }
  bool end_map() { return depth_-- > 0; }

 private:
  bool enter(std::size_t values) {
    return ++depth_ <= kMaxNesting && ++containers_ <= kMaxContainers &&
           (values_ += values) <= kMaxValues;
  }

  std::size_t depth_ = 0;
  std::size_t containers_ = 0;
  std::size_t values_ = 0;
};

void check_size(std::size_t bytes) {
  if (bytes > kMaxMessageBytes) {
    throw ProtocolError("a message of " + std::to_string(bytes) + " bytes is over the limit of " +
                        std::to_string(kMaxMessageBytes));
  }
}

template <std::size_t... Tags>
Message convert_body(std::size_t tag, const msgpack::object& body,
                     std::index_sequence<Tags...> /*tags*/) {
  constexpr std::array kReaders{+[](const msgpack::object& object) -> Message {
    return convert<std::variant_alternative_t<Tags, Message>>(object);
  }...};
  if (tag >= kReaders.size()) throw ProtocolError("unknown message tag " + std::to_string(tag));
  return kReaders[tag](body);
}

}  // namespace

msgpack::object_handle parse_bounded(std::string_view bytes) {
  check_size(bytes.size());
  constexpr const char* kMisshapen =
      "a message is cut short, is followed by other bytes, or has too many levels or values";
  const std::size_t most = bytes.size();
  ShapeCheck check;
  if (most > kHarmlessBytes && !msgpack::parse(bytes.data(), most, check)) {
    throw ProtocolError(kMisshapen);
  }
  try {
    std::size_t used = 0;
    auto zone = std::make_unique<msgpack::zone>(512);  // The default is past malloc's quick path.
    const msgpack::object parsed =
        msgpack::unpack(*zone, bytes.data(), most, used, nullptr, nullptr,
                        msgpack::unpack_limit(most, most, most, most, most, kMaxNesting));
    if (used != most) throw ProtocolError(kMisshapen);
    return {parsed, std::move(zone)};
  } catch (const msgpack::unpack_error&) {
    throw ProtocolError(kMisshapen);
  }
}

std::string encode(const Message& message) {
  const std::size_t tag = message.index();
  std::string bytes = std::visit(
      [&](const auto& body) { return pack(std::tie(kProtocolVersion, tag, body)); }, message);
  check_size(bytes.size());
  return bytes;
}

Message decode(std::string_view bytes) {
  const msgpack::object_handle parsed = parse_bounded(bytes);
  const auto [version, tag, body] =
      convert<std::tuple<unsigned, std::size_t, msgpack::object>>(parsed.get());
  if (version != kProtocolVersion) {
    throw ProtocolError("the peer speaks protocol version " + std::to_string(version) +
                        " and this program version " + std::to_string(kProtocolVersion) +
                        "; upgrade the one with the lower number");
  }
  return convert_body(tag, body, std::make_index_sequence<std::variant_size_v<Message>>());
}

std::span<const Attachment> attachments_of(const Message& message) {
  return std::visit(
      [](const auto& body) -> std::span<const Attachment> {
        if constexpr (requires { body.attachments; }) return body.attachments;
        if constexpr (requires { body.attachment; }) {
          return {&body.attachment, body.attachment ? 1U : 0U};
        }
        return {};
      },
      message);
}

void attach(Message& message, Attachment attachment) {
  const std::size_t before = attachments_of(message).size();
  std::visit(
      [&](auto& body) {
        if constexpr (requires { body.attachments; }) body.attachments.push_back(attachment);
        if constexpr (requires { body.attachment; }) body.attachment = attachment;
      },
      message);
  if (attachments_of(message).size() == before) {
    throw ProtocolError("a message and its attachments do not match");
  }
}

std::string encode_losses(const Losses& losses) { return pack(losses); }

Losses decode_losses(std::string_view bytes) { return unpack<Losses>(bytes); }

}  // namespace feedline::protocol
