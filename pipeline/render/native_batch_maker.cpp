#include "pipeline/render/native_batch_maker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

using namespace protocol;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The labels come first.
std::uint64_t images_offset(std::uint64_t samples) {
  return aligned(samples * sizeof(std::int64_t));
}

}  // namespace

struct NativeBatchMaker::Draft {
  std::uint64_t capacity;  // In samples.
  const std::vector<Failure>& condemned;
  Workbench& bench;
  Outcome outcome = {};
  std::span<std::byte> memory = {};
  Size size = {};                 // Of each image, once there is one;
  std::uint64_t size_setter = 0;  // and the index of the sample that decided it.
};

NativeBatchMaker::NativeBatchMaker(NativeJob job, Listing listing,
                                   std::shared_ptr<ImageCache> cache)
    : job_(std::move(job)), listing_(std::move(listing)), loader_(job_, std::move(cache)) {}

Outcome NativeBatchMaker::make(const Task& task, const std::vector<Failure>& condemned,
                               Workbench& bench) {
  const auto start = Clock::now();
  Draft draft{task.indices.size(), condemned, bench};
  Outcome& outcome = draft.outcome;
  expect(task, draft);
  for (std::size_t n = 0; n < task.indices.size() && !outcome.error; ++n) {
    const auto begun = Clock::now();
    add_sample(draft, task.indices[n], task.sample_seed(n));
    outcome.sample_seconds.push_back(static_cast<float>(seconds_since(begun)));
  }
  if (outcome.error) outcome.samples = 0;
  if (const auto count = static_cast<std::int64_t>(outcome.samples); count > 0) {
    outcome.bytes = batch_bytes(draft.capacity, draft.size);
    outcome.tensors = {{loader_.format().dtype(), loader_.format().batch_shape(count, draft.size),
                        images_offset(draft.capacity)},
                       {DType::kInt64, {count}, 0}};
  }
  outcome.files = loader_.take_work();
  outcome.busy_seconds = seconds_since(start);
  return outcome;
}

void NativeBatchMaker::expect(const Task& task, const Draft& draft) {
  std::vector<ImageLoader::Sample> samples;
  for (const std::uint64_t index : task.indices) {
    if (std::ranges::count(draft.condemned, index, &Failure::index) == 0) {
      samples.push_back({index, listing_.path(index)});
    }
  }
  loader_.expect(samples);
}

void NativeBatchMaker::add_sample(Draft& draft, std::uint64_t index, std::uint64_t seed) {
  Random replacements(derive_seed(seed, 0));
  while (!draft.outcome.error) {
    try {
      append_image(draft, index, seed);
      ++draft.outcome.samples;
      draft.outcome.losses.trailing = 0;
      return;
    } catch (const BatchFault& fault) {
      draft.outcome.error = {std::nullopt, fault.what()};
    } catch (const std::runtime_error& error) {
      note_failure(draft, index, error);
    }
    if (job_.on_error != OnError::kReplace) return;
    index = replacements.below(listing_.size());
  }
}

void NativeBatchMaker::append_image(Draft& draft, std::uint64_t index, std::uint64_t seed) {
  for (const Failure& verdict : draft.condemned) {
    if (verdict.index == index) throw std::runtime_error(verdict.message);
  }
  draft.bench.working_on(index);
  loader_.load({index, listing_.path(index)}, seed,
               [&](Size size) { return place_image(draft, index, size); });
  const std::int64_t label = listing_.label(index);
  std::memcpy(&draft.memory[draft.outcome.samples * sizeof label], &label, sizeof label);
}

std::byte* NativeBatchMaker::place_image(Draft& draft, std::uint64_t index, Size size) const {
  const std::uint64_t place = draft.outcome.samples;
  if (place == 0) {
    try {
      sys::require_memory_for_batch(batch_bytes(draft.capacity, size));
      draft.memory = draft.bench.reserve(batch_bytes(draft.capacity, size));
    } catch (const std::runtime_error& error) {
      throw BatchFault(fmt::format("{}; lower batch_size or the image size", error.what()));
    }
    draft.size = size;
    draft.size_setter = index;
  } else if (size != draft.size) {
    throw BatchFault(fmt::format(
        "images of different sizes cannot form a batch: {:?} comes out as {}x{} and {:?} as {}x{}; "
        "end the transform with a crop or Resize((height, width)), or use batch_size=None",
        listing_.path(draft.size_setter), draft.size.width, draft.size.height, listing_.path(index),
        size.width, size.height));
  }
  return &draft.memory[images_offset(draft.capacity) + place * loader_.format().bytes(size)];
}

void NativeBatchMaker::note_failure(Draft& draft, std::uint64_t index,
                                    const std::runtime_error& cause) const {
  Failure failure{index,
                  fmt::format("sample {}, {:?}: {}", index, listing_.path(index), cause.what())};
  if (const auto* system = dynamic_cast<const std::system_error*>(&cause);
      system != nullptr && system->code() == std::errc::no_such_file_or_directory) {
    failure.missing_path = std::filesystem::path(job_.directory) / listing_.path(index);
  }
  if (job_.on_error == OnError::kRaise) {
    failure.message += R"(; fix or remove the file, or set on_error to "skip" or "replace")";
    draft.outcome.error = std::move(failure);
    return;
  }
  Losses& losses = draft.outcome.losses;
  ++losses.count;
  ++losses.trailing;
  if (draft.outcome.samples == 0) ++losses.leading;
  if (losses.trailing == kMaxFailuresInARow) draft.outcome.error = too_many_failures(failure);
  if (losses.listed.size() < kMaxListedFailures) losses.listed.push_back(std::move(failure));
}

std::uint64_t NativeBatchMaker::batch_bytes(std::uint64_t samples) const {
  const std::optional<Size> size = loader_.recipe().output_size();
  return size ? batch_bytes(samples, *size) : 0;
}

std::uint64_t NativeBatchMaker::batch_bytes(std::uint64_t samples, Size size) const {
  return images_offset(samples) + samples * loader_.format().bytes(size);
}

}  // namespace feedline::pipeline
