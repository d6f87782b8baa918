#include "feedline/loader.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "trainer_client/api/definitions.hpp"
#include "trainer_client/loader/native_loader.hpp"
#include "trainer_client/settings/launcher.hpp"

namespace feedline {

struct Loader::State : client::NativeLoader {
  using NativeLoader::NativeLoader;
};

Shard Shard::detect() {
  const client::Launch launch = client::Launch::from_variables();
  return {launch.rank, launch.world_size};
}

Loader::Loader(const sources::ImageList& source, const LoaderOptions& options) {
  const auto log = std::make_shared<spdlog::logger>(
      "feedline", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  state_ = std::make_unique<State>(source.definition_->source, options,
                                   [log](const std::string& text) { log->warn("{}", text); });
  state_->may_resume_with(source.definition_->with_sidecars);
}

Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

std::optional<Batch> Loader::next(CUstream_st* stream) {
  std::optional<client::TaskResult> result = state_->next(stream);
  if (!result) return std::nullopt;
  const auto tensor_at = [&](std::size_t place) {
    Tensor tensor;
    tensor.data_ = std::move(result->data.at(place));
    tensor.dtype_ = static_cast<DType>(result->outcome.tensors[place].dtype);
    tensor.shape_ = std::move(result->outcome.tensors[place].shape);
    tensor.cuda_device_ = state_->cuda_device();
    return tensor;
  };
  return Batch{tensor_at(0), tensor_at(1)};
}

std::size_t Loader::size() const { return state_->size(); }
void Loader::set_epoch(std::uint64_t epoch) { state_->set_epoch(epoch); }
std::string Loader::state_dict() const { return state_->state(); }
void Loader::load_state_dict(const std::string& json) { state_->load_state(json); }
std::map<std::string, double> Loader::stats() const { return state_->monitor().stats(); }
std::string Loader::report() const { return state_->monitor().report({.is_native = true}); }
void Loader::close() { state_->close(); }

}  // namespace feedline
