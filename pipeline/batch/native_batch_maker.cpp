#include "pipeline/batch/native_batch_maker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "actors/system/host.hpp"

namespace feedline::pipeline {
namespace {

using namespace protocol;

// The labels come first.
std::uint64_t images_offset(std::uint64_t samples) {
  return aligned(samples * sizeof(std::int64_t));
}

}  // namespace

class NativeBatchMaker::Batch {
 public:
  Batch(NativeBatchMaker& maker, const Task& task, const std::vector<Failure>& fatal_steps,
        TaskContext& context, Outcome& outcome)
      : source_(maker.source_),
        files_(*maker.files_),
        decoder_(maker.decoder_),
        fatal_steps_(fatal_steps),
        context_(context),
        outcome_(outcome),
        indices_(task.indices) {
    for (std::size_t row = 0; row < indices_.size(); ++row) seeds_.push_back(task.sample_seed(row));
    outcome_.sample_seconds.resize(indices_.size());
  }

  void make() {
    std::vector<std::uint64_t> wanted = indices_;
    std::erase_if(wanted, [&](std::uint64_t index) { return fatal(index) != nullptr; });
    files_.expect(wanted);
    const std::vector<std::exception_ptr> errors = decode(0, indices_.size());
    FailedSamples failed(source_.job.on_error);
    for (std::size_t row = 0; row < indices_.size() && !outcome_.error; ++row) {
      if (!errors[row] || handle_failure(row, errors[row], failed)) keep(row);
    }
    outcome_.losses = failed.losses(outcome_.samples);
    if (!outcome_.error && outcome_.samples > 0) describe();
  }

 private:
  const Failure* fatal(std::uint64_t index) const {
    const auto found = std::ranges::find(fatal_steps_, index, &Failure::index);
    return found != fatal_steps_.end() ? &*found : nullptr;
  }

  std::vector<std::exception_ptr> decode(std::size_t first, std::size_t count) {
    std::size_t current = first;
    Time mark = sys::now();
    const auto move_to = [&](std::size_t row) {
      const Time before = std::exchange(mark, sys::now());
      outcome_.sample_seconds[std::exchange(current, row)] +=
          static_cast<float>((mark - before).count());
    };
    const auto read = [&](std::size_t row) {
      move_to(first + row);
      if (const Failure* verdict = fatal(indices_[current]))
        throw std::runtime_error(verdict->message);
      context_.working_on(indices_[current]);
      return files_.open(indices_[current]);
    };
    auto errors = decoder_.decode(read, std::span(seeds_).subspan(first, count),
                                  [&](std::size_t row, Size size, bool is_first) {
                                    return place(first + row, size, is_first && !has_image_);
                                  });
    has_image_ = has_image_ || std::ranges::count(errors, std::exception_ptr()) > 0;
    if (count > 0) move_to(first);
    return errors;
  }

  std::byte* place(std::size_t row, Size size, bool is_first) {
    if (is_first) {
      const std::uint64_t rows = indices_.size();
      const std::uint64_t bytes = images_offset(rows) + rows * decoder_.format().bytes(size);
      try {
        sys::require_memory_for_batch(bytes);
        memory_ = context_.reserve(bytes).first(bytes);
      } catch (const std::runtime_error& error) {
        throw BatchFault(fmt::format("{}; lower batch_size or the image size", error.what()));
      }
      size_ = size;
      size_setter_ = indices_[row];
    } else if (size != size_) {
      throw BatchFault(fmt::format(
          "images of different sizes cannot form a batch: {:?} comes out as {}x{} and {:?} as "
          "{}x{}; end the transform with a crop or Resize((height, width)), or use batch_size=None",
          source_.listing.path(size_setter_), size_.width, size_.height,
          source_.listing.path(indices_[row]), size.width, size.height));
    }
    return image(row);
  }

  // Whether another sample has taken the failed one's row.
  bool handle_failure(std::size_t row, std::exception_ptr error, FailedSamples& failed) {
    using Action = FailedSamples::Action;
    for (std::uint64_t attempt = 0; error; ++attempt) {
      Failure failure = source_.failure_of(indices_[row], error);
      const Action action = failed.add(failure, outcome_.samples);
      if (action == Action::kRaise) {
        failure.message += R"(; fix or remove the file, or set on_error to "skip" or "replace")";
        outcome_.error = std::move(failure);
      }
      if (action == Action::kGiveUp) outcome_.error = failed.losses(outcome_.samples).too_many();
      if (action != Action::kReplace) return false;
      indices_[row] = replacement_index(seeds_[row], attempt, source_.listing.size());
      error = decode(row, 1).front();
    }
    return true;
  }

  void keep(std::size_t row) {
    const std::uint64_t place = outcome_.samples++;
    if (place != row) std::memcpy(image(place), image(row), decoder_.format().bytes(size_));
    const std::int64_t label = source_.listing.label(indices_[row]);
    std::memcpy(&memory_[place * sizeof label], &label, sizeof label);
  }

  void describe() {
    const auto count = static_cast<std::int64_t>(outcome_.samples);
    TensorInfo images = decoder_.format().batch(count, size_);
    images.offset = images_offset(indices_.size());
    if (const auto values = decoder_.recipe().values(); values && source_.job.keep_uint8) {
      const std::uint64_t stride = source_.job.layout == Layout::kChw ? size_.pixels() : 1;
      const auto* const table = reinterpret_cast<const char*>(values->bits.data());
      images.lookup = {values->dtype, stride, {table, TableLookup::kBytes}};
    }
    outcome_.bytes = memory_.size();
    outcome_.tensors = {std::move(images), {DType::kInt64, {count}, 0}};
    const auto& seconds = outcome_.sample_seconds;
    outcome_.slowest_index = indices_[std::ranges::max_element(seconds) - seconds.begin()];
  }

  std::byte* image(std::size_t row) const {
    return &memory_[images_offset(indices_.size()) + row * decoder_.format().bytes(size_)];
  }

  const ImageSource& source_;
  CachedReader& files_;
  BatchDecoder& decoder_;
  const std::vector<Failure>& fatal_steps_;
  TaskContext& context_;
  Outcome& outcome_;
  std::vector<std::uint64_t> indices_;  // With each replacement in its row.
  std::vector<std::uint64_t> seeds_;
  std::span<std::byte> memory_;
  bool has_image_ = false;
  Size size_;                      // Of each image, once there is one;
  std::uint64_t size_setter_ = 0;  // and the index of the sample that decided it.
};

NativeBatchMaker::NativeBatchMaker(ImageSource source)
    : source_(std::move(source)),
      decoder_(source_.job.ops, source_.job.layout, source_.job.keep_uint8) {}

Outcome NativeBatchMaker::make(const Task& task, const std::vector<Failure>& fatal_steps,
                               TaskContext& context) {
  const Time start = sys::now();
  Outcome outcome;
  try {
    if (!files_) files_.emplace(source_.open_files());
    Batch(*this, task, fatal_steps, context, outcome).make();
  } catch (const BatchFault& fault) {
    outcome.error = {std::nullopt, fault.what()};
  }
  if (outcome.error) outcome.samples = 0;
  if (files_) outcome.files = files_->take_work();
  outcome.busy_seconds = (sys::now() - start).count();
  return outcome;
}

std::uint64_t NativeBatchMaker::batch_bytes(std::uint64_t samples) const {
  const std::optional<Size> size = decoder_.recipe().output_size();
  return size ? images_offset(samples) + samples * decoder_.format().bytes(*size) : 0;
}

}  // namespace feedline::pipeline
