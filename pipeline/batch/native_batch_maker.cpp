#include "pipeline/batch/native_batch_maker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "actors/system/host.hpp"
#include "pipeline/batch/slot_layout.hpp"

namespace feedline::pipeline {

using namespace protocol;

class NativeBatchMaker::Batch {
 public:
  Batch(NativeBatchMaker& maker, const Task& task, const std::vector<Failure>& fatal_steps,
        TaskContext& context, Outcome& outcome)
      : source_(maker.source_),
        outputs_(source_.job.outputs),
        loader_(*maker.loader_),
        task_(task),
        fatal_steps_(fatal_steps),
        context_(context),
        outcome_(outcome),
        indices_(task.indices) {
    outcome_.sample_seconds.resize(indices_.size());
  }

  void make() {
    std::vector<std::uint64_t> wanted = indices_;
    std::erase_if(wanted, [&](std::uint64_t index) { return fatal(index) != nullptr; });
    loader_.expect(wanted);
    // Every row is tried before any is replaced, so that the files are read in the expected order.
    std::vector<std::optional<Failure>> failures;
    failures.reserve(indices_.size());
    for (std::size_t row = 0; row < indices_.size(); ++row) failures.push_back(load(row));
    FailedSamples failed(source_.job.on_error);
    for (std::size_t row = 0; row < indices_.size() && !outcome_.error; ++row) {
      if (mend(row, std::move(failures[row]), failed)) keep(row);
    }
    outcome_.losses = failed.losses(outcome_.samples);
    if (!outcome_.error && outcome_.samples > 0) describe();
  }

 private:
  const Failure* fatal(std::uint64_t index) const {
    const auto found = std::ranges::find(fatal_steps_, index, &Failure::index);
    return found != fatal_steps_.end() ? &*found : nullptr;
  }

  std::optional<Failure> load(std::size_t row) {
    const std::uint64_t index = indices_[row];
    if (const Failure* verdict = fatal(index)) {
      return source_.failure_of(index, source_.main_column(), verdict->message);
    }
    const Time start = sys::now();
    context_.working_on(index);
    auto failure = loader_.load(index, task_.sample_seed(row),
                                [&](const std::vector<Size>& sizes) { return place(row, sizes); });
    outcome_.sample_seconds[row] += static_cast<float>((sys::now() - start).count());
    if (!failure && !size_setter_) size_setter_ = index;
    return failure;
  }

  std::vector<std::byte*> place(std::size_t row, const std::vector<Size>& sizes) {
    if (!size_setter_) {
      lay_out(sizes);
    } else if (sizes != sizes_) {
      refuse_sizes(row, sizes);
    }
    std::vector<std::byte*> targets;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].kind == Output::Kind::kImage) targets.push_back(cell(i, row));
    }
    return targets;
  }

  void lay_out(const std::vector<Size>& sizes) {
    const std::uint64_t bytes =
        layout_.emplace(outputs_, loader_.views(), sizes, indices_.size()).bytes();
    try {
      sys::require_memory_for_batch(bytes);
      memory_ = context_.reserve(bytes).first(bytes);
    } catch (const std::runtime_error& error) {
      throw BatchFault(fmt::format("{}; lower batch_size or the image size", error.what()));
    }
    sizes_ = sizes;
  }

  [[noreturn]] void refuse_sizes(std::size_t row, const std::vector<Size>& sizes) const {
    const auto [first, other] = std::ranges::mismatch(sizes_, sizes);
    const std::size_t column = loader_.views()[first - sizes_.begin()].column;
    throw BatchFault(fmt::format(
        "images of different sizes cannot form a batch: {} comes out as {}x{} and {} as "
        "{}x{}; end the transform with a crop or Resize((height, width)), or use batch_size=None",
        source_.describe_cell(column, *size_setter_), first->width, first->height,
        source_.describe_cell(column, indices_[row]), other->width, other->height));
  }

  // Whether the row holds a sample, which may be another that has taken a failed one's place.
  bool mend(std::size_t row, std::optional<Failure> failure, FailedSamples& failed) {
    using Action = FailedSamples::Action;
    for (std::uint64_t attempt = 0; failure; ++attempt) {
      const Action action = failed.add(*failure, outcome_.samples);
      if (action == Action::kRaise) {
        failure->message +=
            fmt::format(R"(; fix or remove the {}, or set on_error to "skip" or "replace")",
                        outputs_.front().key.empty() ? "file" : "row");
        outcome_.error = failure;
      }
      if (action == Action::kGiveUp) outcome_.error = failed.losses(outcome_.samples).too_many();
      if (action != Action::kReplace) return false;
      indices_[row] = replacement_index(task_.sample_seed(row), attempt, source_.table.size());
      failure = load(row);
    }
    return true;
  }

  void keep(std::size_t row) {
    const std::uint64_t place = outcome_.samples++;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].kind != Output::Kind::kImage) {
        source_.write_number(outputs_[i], indices_[row], cell(i, place));
      } else if (place != row) {
        std::memcpy(cell(i, place), cell(i, row), layout_->row_bytes(i));
      }
    }
  }

  void describe() {
    outcome_.bytes = memory_.size();
    outcome_.tensors = layout_->tensors(outcome_.samples);
    const auto& seconds = outcome_.sample_seconds;
    outcome_.slowest_index = indices_[std::ranges::max_element(seconds) - seconds.begin()];
  }

  std::byte* cell(std::size_t output, std::size_t row) const {
    return &memory_[layout_->offset(output, row)];
  }

  const ImageSource& source_;
  const std::vector<Output>& outputs_;
  SampleLoader& loader_;
  const Task& task_;
  const std::vector<Failure>& fatal_steps_;
  TaskContext& context_;
  Outcome& outcome_;
  std::vector<std::uint64_t> indices_;        // With each replacement in its row.
  std::optional<std::uint64_t> size_setter_;  // The first sample that loaded,
  std::vector<Size> sizes_;                   // and the sizes of its images.
  std::optional<SlotLayout> layout_;
  std::span<std::byte> memory_;
};

NativeBatchMaker::NativeBatchMaker(ImageSource source, PillowReader pillow)
    : source_(std::move(source)), pillow_(std::move(pillow)) {}

Outcome NativeBatchMaker::make(const Task& task, const std::vector<Failure>& fatal_steps,
                               TaskContext& context) {
  const Time start = sys::now();
  Outcome outcome;
  try {
    if (!loader_) loader_.emplace(source_, pillow_);
    Batch(*this, task, fatal_steps, context, outcome).make();
  } catch (const BatchFault& fault) {
    outcome.error = {std::nullopt, fault.what()};
  }
  if (outcome.error) outcome.samples = 0;
  if (loader_) outcome.files = loader_->take_work();
  outcome.busy_seconds = (sys::now() - start).count();
  return outcome;
}

std::uint64_t batch_bytes(const NativeJob& job, std::uint64_t samples) {
  const SampleDecoder decoder(job.outputs, job.keep_uint8);
  std::vector<Size> sizes;
  for (const SampleDecoder::View& view : decoder.views()) {
    const std::optional<Size> size = view.recipe.output_size();
    if (!size) return 0;
    sizes.push_back(*size);
  }
  return SlotLayout(job.outputs, decoder.views(), sizes, samples).bytes();
}

}  // namespace feedline::pipeline
