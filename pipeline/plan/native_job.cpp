#include "pipeline/plan/native_job.hpp"

#include "actors/protocol/msgpack_adaptors.hpp"

namespace feedline::pipeline {

std::vector<Output> image_and_label(std::vector<OpSpec> ops, Layout layout) {
  return {{.ops = std::move(ops), .layout = layout}, {.kind = Output::Kind::kInt}};
}

NativeJob NativeJob::decode(std::string_view bytes) { return protocol::unpack<NativeJob>(bytes); }

NativeJob NativeJob::decode_version_1(std::string_view bytes) {
  auto [ops, layout, directory, on_error, keep_uint8, cache_bytes, cache_name] =
      protocol::unpack<std::tuple<std::vector<OpSpec>, Layout, std::string, protocol::OnError, bool,
                                  std::uint64_t, std::string>>(bytes);
  return {image_and_label(ops, layout), directory, on_error, keep_uint8, cache_bytes, cache_name};
}

std::string NativeJob::encode() const { return protocol::pack(*this); }

}  // namespace feedline::pipeline
