#include "pipeline/files/image_cache.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>

namespace feedline::pipeline {
namespace {

using Image = ImageCache::Image;

constexpr std::uint64_t kAlignment = 64;

// File systems keep times coarsely, so a file this new could change again and keep its stamp.
constexpr std::chrono::seconds kSettling{2};

std::uint64_t rounded(std::uint64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

std::uint64_t bytes_for(Size size) {
  return rounded(sizeof(Image) + size.pixels() * kChannels + Scratch::kSlackBytes);
}

}  // namespace

ImageCache::ImageCache(const std::string& name, std::uint64_t bytes, std::uint64_t samples)
    : memory_("cache1-" + name, bytes), samples_(samples) {}

std::uint64_t ImageCache::table_bytes(std::uint64_t samples) {
  return rounded((1 + samples) * sizeof(std::uint64_t));
}

std::uint64_t ImageCache::used_bytes() const {
  return table_bytes(samples_) + std::atomic_ref(words().front()).load(std::memory_order_relaxed);
}

const Image* ImageCache::find(std::uint64_t index) const {
  if (index >= samples_) return nullptr;
  const std::uint64_t offset = std::atomic_ref(words()[1 + index]).load(std::memory_order_acquire);
  return offset == 0 ? nullptr : reinterpret_cast<const Image*>(&memory_.bytes()[offset]);
}

bool ImageCache::wants(const FileStamp& stamp, Size size) const {
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(stamp.changed_ns);
  return std::chrono::abs(age) > kSettling &&
         used_bytes() + bytes_for(size) <= memory_.bytes().size();
}

const Image* ImageCache::add(std::uint64_t index, const FileStamp& stamp, Decoder& decoder,
                             Scratch& scratch) {
  const Size size = decoder.size();
  const std::atomic_ref used(words().front());
  const std::uint64_t room = memory_.bytes().size() - table_bytes(samples_);
  std::uint64_t start = used.load();
  do {
    if (start + bytes_for(size) > room) return nullptr;
  } while (!used.compare_exchange_weak(start, start + bytes_for(size)));

  const std::uint64_t offset = table_bytes(samples_) + start;
  memory_.prepare(offset, bytes_for(size));
  Image* const image = new (&memory_.bytes()[offset]) Image{stamp, size};
  auto* row = reinterpret_cast<std::uint8_t*>(image + 1);
  try {
    decoder.decode({{0, size.width}, {0, size.height}}, scratch, [&](Strip strip) {
      for (int y = 0; y < strip.rows; ++y) {
        row = std::copy_n(strip.pixels + y * strip.stride, row_bytes(size.width), row);
      }
    });
  } catch (const std::runtime_error&) {
    std::uint64_t end = start + bytes_for(size);
    used.compare_exchange_strong(end, start);  // Unless another has been added after it.
    throw;
  }
  std::atomic_ref(words()[1 + index]).store(offset, std::memory_order_release);
  return image;
}

std::span<std::uint64_t> ImageCache::words() const {
  return {reinterpret_cast<std::uint64_t*>(memory_.bytes().data()), 1 + samples_};
}

}  // namespace feedline::pipeline
