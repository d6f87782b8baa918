#include "pipeline/batch/sample_loader.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace feedline::pipeline {

SampleLoader::SampleLoader(const ImageSource& source, PillowReader pillow)
    : source_(source),
      pillow_(std::move(pillow)),
      decoder_(source.job.outputs, source.job.keep_uint8) {
  for (const std::size_t column : source.image_columns()) {
    files_.emplace(column, source.open_files(column));
  }
}

void SampleLoader::expect(std::span<const std::uint64_t> indices) {
  for (auto& [column, files] : files_) {
    const Listing& cells = source_.table.column(column);
    std::vector<std::uint64_t> wanted(indices.begin(), indices.end());
    std::erase_if(wanted, [&](std::uint64_t index) { return !cells.has_path(index); });
    files.expect(wanted);
  }
}

std::optional<protocol::Failure> SampleLoader::load(std::uint64_t index, std::uint64_t seed,
                                                    const SampleDecoder::Place& place) {
  for (const Output& output : source_.job.outputs) {
    if (source_.is_missing(output, index)) {
      return source_.failure_of(index, output.column, "it has no value");
    }
  }
  from_pillow_.clear();
  const auto open_column = [&](std::size_t column) { return open(column, index); };
  // Damage may show only in mid-decode, so the whole sample begins again.
  while (auto fault = decoder_.decode(open_column, seed, place)) {
    if (!hand_to_pillow(*fault, index)) return source_.failure_of(index, *fault);
  }
  return std::nullopt;
}

protocol::FileWork SampleLoader::take_work() {
  protocol::FileWork total;
  for (auto& [column, files] : files_) {
    const protocol::FileWork work = files.take_work();
    total = {total.read_seconds + work.read_seconds, total.cache_hits + work.cache_hits,
             total.cache_misses + work.cache_misses, total.cache_bytes + work.cache_bytes,
             total.stamps + work.stamps};
  }
  return total;
}

std::unique_ptr<Decoder> SampleLoader::open(std::size_t column, std::uint64_t index) {
  if (const auto found = from_pillow_.find(column); found != from_pillow_.end()) {
    return open_pixels(found->second.pixels());
  }
  const Listing& cells = source_.table.column(column);
  return cells.has_path(index) ? files_.at(column).open(index) : open_image(cells.content(index));
}

// False if the fault stands. It may then have Pillow's word added.
bool SampleLoader::hand_to_pillow(SampleDecoder::Fault& fault, std::uint64_t index) {
  std::string refusal;
  try {
    std::rethrow_exception(fault.cause);
  } catch (const Undecodable& error) {
    refusal = error.what();
  } catch (const std::runtime_error&) {
    return false;
  }
  if (!pillow_) return false;
  const Listing& cells = source_.table.column(fault.column);
  try {
    const bool is_file = cells.has_path(index);
    const PillowImage& image = from_pillow_[fault.column] =
        is_file ? pillow_(source_.file_of(fault.column, index).native())
                : pillow_(cells.path(index));
    if (is_file) files_.at(fault.column).offer(index, image.pixels());
    return true;
  } catch (const std::runtime_error& error) {
    fault.cause = std::make_exception_ptr(
        std::runtime_error(fmt::format("{}, and Pillow {}", refusal, error.what())));
    return false;
  }
}

}  // namespace feedline::pipeline
