#include "pipeline/codecs/decoder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>

namespace feedline::pipeline {
namespace {

std::unique_ptr<Decoder> open_by_signature(Bytes file, Indexing indexing) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.empty()) throw std::runtime_error("the file is empty");
  if (is_jpeg(file)) return open_jpeg(file, std::move(indexing));
  if (text.starts_with("\x89PNG\r\n\x1a\n")) return open_png(file);
  if (text.starts_with("RIFF") && text.size() >= 12 && text.substr(8, 4) == "WEBP")
    return open_webp(file);
  if (text.starts_with("BM")) return open_bmp(file);
  throw Undecodable("its content is not JPEG, PNG, WebP or BMP");
}

}  // namespace

bool is_jpeg(Bytes file) {
  return file.size() >= 3 && file[0] == 0xff && file[1] == 0xd8 && file[2] == 0xff;
}

std::unique_ptr<Decoder> open_image(Bytes file, Indexing indexing) {
  std::unique_ptr<Decoder> decoder = open_by_signature(file, std::move(indexing));
  const Size size = decoder->size();
  if (size.pixels() > kMaxPixels || std::max(size.width, size.height) > kMaxSide) {
    throw std::runtime_error(
        fmt::format("it is {}x{} pixels, over the limit of {} pixels in all and {} a side",
                    size.width, size.height, kMaxPixels, kMaxSide));
  }
  return decoder;
}

void throw_truncated() { throw Undecodable("the file is truncated"); }

void throw_corrupt(const char* format, const char* detail) {
  throw Undecodable(fmt::format("the {} data is corrupt or unsupported ({})", format, detail));
}

}  // namespace feedline::pipeline
