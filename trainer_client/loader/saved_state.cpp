#include "trainer_client/loader/saved_state.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace feedline::client {
namespace {

using Json = nlohmann::json;

constexpr std::uint64_t kVersion = 1;

[[noreturn]] void refuse(std::string_view reason) {
  throw std::invalid_argument(fmt::format("cannot load this loader state: {}", reason));
}

const Json& field(const Json& state, const char* key, Json::value_t type) {
  if (!state.contains(key) || state[key].type() != type) {
    refuse(fmt::format("its \"{}\" is missing or is not {}; pass what state_dict() returned", key,
                       type == Json::value_t::boolean ? "true or false" : "a whole number from 0"));
  }
  return state[key];
}

std::uint64_t number(const Json& state, const char* key) {
  return field(state, key, Json::value_t::number_unsigned);
}

template <class T>
void require_same(std::string_view name, T saved, T own, std::string_view remedy) {
  if (saved != own) {
    refuse(
        fmt::format("it was saved with {} {}, and this loader has {}; {}, or start an epoch afresh "
                    "with set_epoch()",
                    name, saved, own, remedy));
  }
}

}  // namespace

std::string write_state(const IndexSequence& order, Position position) {
  return nlohmann::ordered_json{{"version", kVersion},       {"epoch", position.epoch},
                                {"offset", position.offset}, {"size", order.size},
                                {"shuffle", order.shuffle},  {"seed", order.seed}}
      .dump();
}

bool is_state_of_size(const std::string& json, std::uint64_t size) {
  const Json state = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return state.contains("size") && state["size"] == size;
}

Position read_state(const IndexSequence& order, const std::string& json) {
  const Json state = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!state.is_object()) refuse("it is not a JSON object; pass what state_dict() returned");
  if (const std::uint64_t version = number(state, "version"); version != kVersion) {
    refuse(
        fmt::format("it has format version {} and this feedline reads version {}; upgrade feedline",
                    version, kVersion));
  }
  require_same("a dataset of size", number(state, "size"), order.size, "use the same files");
  require_same("seed", number(state, "seed"), order.seed, "pass the same seed");
  require_same("shuffle", field(state, "shuffle", Json::value_t::boolean).get<bool>(),
               order.shuffle, "pass the same shuffle");
  const Position position{number(state, "epoch"), number(state, "offset")};
  if (position.offset > order.size) {
    refuse(
        fmt::format("its offset {} is past the dataset's {} samples", position.offset, order.size));
  }
  return position;
}

}  // namespace feedline::client
