#include "pipeline/plan/native_job.hpp"

#include "actors/protocol/msgpack_adaptors.hpp"

namespace feedline::pipeline {

NativeJob NativeJob::decode(std::string_view bytes) { return protocol::unpack<NativeJob>(bytes); }

std::string NativeJob::encode() const { return protocol::pack(*this); }

}  // namespace feedline::pipeline
