#include "feedline/loader.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "trainer_client/api/definitions.hpp"
#include "trainer_client/loader/launcher.hpp"
#include "trainer_client/loader/pass.hpp"

namespace feedline {

struct Loader::State {
  std::shared_ptr<client::Engine> engine;
  std::optional<client::Pass> pass = {};
};

Shard Shard::detect() {
  const client::Launch launch = client::Launch::from_variables();
  return {launch.rank, launch.world_size};
}

Loader::Loader(const sources::ImageList& source, const LoaderOptions& options) {
  const auto log = std::make_shared<spdlog::logger>(
      "feedline", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  client::Hooks hooks{[log](const std::string& text) { log->warn("{}", text); }};
  state_ = std::make_unique<State>(
      State{std::make_shared<client::Engine>(*source.definition_, options, std::move(hooks))});
}

Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

std::optional<Batch> Loader::next(CUstream_st* stream) {
  if (!state_->pass) state_->pass.emplace(state_->engine);
  std::optional<client::Parcel> parcel;
  while (!parcel && !state_->pass->is_over()) parcel = state_->pass->poll(stream);
  if (!parcel) {
    state_->pass.reset();
    return std::nullopt;
  }
  const auto tensor_at = [&](std::size_t place) {
    Tensor tensor;
    tensor.data_ = std::move(parcel->data.at(place));
    tensor.dtype_ = static_cast<DType>(parcel->outcome.tensors[place].dtype);
    tensor.shape_ = std::move(parcel->outcome.tensors[place].shape);
    tensor.cuda_device_ = state_->engine->cuda_device();
    return tensor;
  };
  return Batch{tensor_at(0), tensor_at(1)};
}

std::size_t Loader::size() const { return state_->engine->size(); }

void Loader::set_epoch(std::uint64_t epoch) {
  state_->engine->set_epoch(epoch);
  state_->pass.reset();
}

std::string Loader::state_dict() const { return state_->engine->state(); }

void Loader::load_state_dict(const std::string& json) {
  state_->engine->load_state(json);
  state_->pass.reset();
}

std::map<std::string, double> Loader::stats() const { return state_->engine->stats(); }
std::string Loader::report() const { return state_->engine->report(); }
void Loader::close() { state_->engine->close(); }

}  // namespace feedline
