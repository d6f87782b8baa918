#pragma once

#include <msgpack.hpp>
#include <string>
#include <string_view>
#include <type_traits>

#include "actors/protocol/limits.hpp"

// msgpack for any struct that has FEEDLINE_FIELDS and any enum that has a kLast. This header is
// slow to compile: include it from .cpp files only.
namespace feedline::protocol {

template <class T>
concept HasFields = requires(T value) {
  value.fields();
};

template <class T>
concept BoundedEnum = std::is_enum_v<T> && requires {
  T::kLast;
};

}  // namespace feedline::protocol

namespace msgpack {
MSGPACK_API_VERSION_NAMESPACE(MSGPACK_DEFAULT_API_NS) {
  namespace adaptor {

  template <class T>
  struct pack<T, std::enable_if_t<feedline::protocol::HasFields<T>>> {
    template <class Stream>
    packer<Stream>& operator()(packer<Stream>& out, const T& value) const {
      return out.pack(value.fields());
    }
  };

  template <class T>
  struct convert<T, std::enable_if_t<feedline::protocol::HasFields<T>>> {
    const msgpack::object& operator()(const msgpack::object& in, T& value) const {
      auto fields = value.fields();
      in.convert(fields);
      return in;
    }
  };

  template <class T>
  struct pack<T, std::enable_if_t<feedline::protocol::BoundedEnum<T>>> {
    template <class Stream>
    packer<Stream>& operator()(packer<Stream>& out, const T& value) const {
      return out.pack(static_cast<unsigned>(value));
    }
  };

  template <class T>
  struct convert<T, std::enable_if_t<feedline::protocol::BoundedEnum<T>>> {
    const msgpack::object& operator()(const msgpack::object& in, T& value) const {
      const auto number = in.as<unsigned>();
      if (number > static_cast<unsigned>(T::kLast)) throw msgpack::type_error();
      value = static_cast<T>(number);
      return in;
    }
  };

  }  // namespace adaptor
}
}  // namespace msgpack

namespace feedline::protocol {

// Throws ProtocolError unless `bytes` is exactly one value within the codec's limits.
msgpack::object_handle parse_bounded(std::string_view bytes);

template <class T>
std::string pack(const T& value) {
  msgpack::sbuffer buffer(512);
  msgpack::pack(buffer, value);
  return {buffer.data(), buffer.size()};
}

template <class T>
T convert(const msgpack::object& object) {
  T value{};
  try {
    object.convert(value);
  } catch (const msgpack::type_error&) {
    throw ProtocolError("a message has a field of the wrong type");
  }
  return value;
}

template <class T>
T unpack(std::string_view bytes) {
  return convert<T>(parse_bounded(bytes).get());
}

}  // namespace feedline::protocol
