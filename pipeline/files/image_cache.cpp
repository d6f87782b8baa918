#include "pipeline/files/image_cache.hpp"

#include <algorithm>

namespace feedline::pipeline {
namespace {

using Image = ImageCache::Image;

std::uint64_t bytes_for(Size size) {
  return sizeof(Image) + size.pixels() * kChannels + Scratch::kSlackBytes;
}

}  // namespace

ImageCache::ImageCache(const std::string& name, std::uint64_t bytes, std::uint64_t samples)
    : store_("cache1-" + name, bytes, samples) {}

const Image* ImageCache::find(std::uint64_t index) const {
  return reinterpret_cast<const Image*>(store_.find(index).data());
}

bool ImageCache::wants(const FileStamp& stamp, Size size) const {
  return is_settled(stamp) && store_.has_room_for(bytes_for(size));
}

const Image* ImageCache::add(std::uint64_t index, const FileStamp& stamp, Decoder& decoder,
                             Scratch& scratch) {
  const Size size = decoder.size();
  const std::span<std::byte> record = store_.reserve(bytes_for(size));
  if (record.empty()) return nullptr;
  Image* const image = new (record.data()) Image{stamp, size};
  auto* row = reinterpret_cast<std::uint8_t*>(image + 1);
  try {
    decoder.decode({{0, size.width}, {0, size.height}}, scratch, [&](Strip strip) {
      for (int y = 0; y < strip.rows; ++y) {
        row = std::copy_n(strip.pixels + y * strip.stride, row_bytes(size.width), row);
      }
    });
  } catch (const std::runtime_error&) {
    store_.give_back(record);
    throw;
  }
  store_.publish(index, record);
  return image;
}

}  // namespace feedline::pipeline
