#include "pipeline/batch/sample_loader.hpp"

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
  const auto open_column = [&](std::size_t column) { return open(column, index); };
  FallbackDecoder::AskPillow ask_pillow;
  if (pillow_) ask_pillow = [&](std::size_t column) { return read_with_pillow(column, index); };
  const auto fault = decoder_.decode(open_column, ask_pillow, seed, place);
  return fault ? std::optional(source_.failure_of(index, *fault)) : std::nullopt;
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
  const Listing& cells = source_.table.column(column);
  return cells.has_path(index) ? files_.at(column).open(index) : open_image(cells.content(index));
}

PillowImage SampleLoader::read_with_pillow(std::size_t column, std::uint64_t index) {
  const Listing& cells = source_.table.column(column);
  if (!cells.has_path(index)) return pillow_(cells.path(index));
  PillowImage image = pillow_(source_.file_of(column, index).native());
  files_.at(column).offer(index, image.pixels());
  return image;
}

}  // namespace feedline::pipeline
