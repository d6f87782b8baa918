#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "pipeline/codecs/decoder.hpp"

namespace feedline::pipeline {
namespace {

enum Compression : std::uint32_t { kNone = 0, kRle8 = 1, kRle4 = 2, kBitFields = 3 };

constexpr std::size_t kFileHeaderBytes = 14;
constexpr std::size_t kCoreHeaderBytes = 12;  // OS/2's, with 16-bit sizes.
constexpr std::size_t kInfoHeaderBytes = 40;  // Windows's first; later ones extend it.

std::uint32_t little_endian(Bytes file, std::size_t at, std::size_t bytes) {
  if (at + bytes > file.size()) throw_truncated();
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < bytes; ++i) value |= std::uint32_t{file[at + i]} << (8 * i);
  return value;
}

// The x-th index in a row of `depth`-bit indices, which fill each byte from its top bit.
std::uint8_t packed_index(const std::uint8_t* row, std::size_t x, unsigned depth) {
  return (row[x * depth / 8] >> (8 - depth - x * depth % 8)) & ((1U << depth) - 1);
}

class BmpDecoder : public Decoder {
 public:
  explicit BmpDecoder(Bytes file) : file_(file), data_begin_(field(10)) {
    const std::size_t header_bytes = field(14);
    const bool core = header_bytes == kCoreHeaderBytes;
    if (!core && header_bytes < kInfoHeaderBytes) throw_corrupt("BMP", "an unknown header");
    const auto width = static_cast<std::int32_t>(core ? field(18, 2) : field(18));
    const auto height = static_cast<std::int32_t>(core ? field(20, 2) : field(22));
    if (width <= 0 || height == 0 || height == std::numeric_limits<std::int32_t>::min()) {
      throw_corrupt("BMP", "an impossible size");
    }
    size_ = {width, std::abs(height)};
    bottom_up_ = height > 0;
    depth_ = field(core ? 24 : 28, 2);
    compression_ = core ? kNone : field(30);

    if (depth_ == 1 || depth_ == 4 || depth_ == 8) {
      read_palette(kFileHeaderBytes + header_bytes, core ? 0 : field(46), core ? 3 : 4);
    } else if (depth_ == 16 || depth_ == 24 || depth_ == 32) {
      read_masks();
    } else {
      throw_corrupt("BMP", "an unknown bit depth");
    }
  }

  Size size() const override { return size_; }

  void decode(Rect window, Scratch& scratch, const StripSink& sink) override {
    std::vector<std::uint8_t> expanded;
    Bytes data = file_.subspan(std::min(data_begin_, file_.size()));
    std::size_t data_stride = (std::size_t{depth_} * size_.width + 31) / 32 * 4;
    if (compression_ == kRle8 || compression_ == kRle4) {
      expanded = expand_runs();
      data = expanded;
      data_stride = size_.width;
      depth_ = 8;
    }
    const std::size_t last_row_bytes = (std::size_t{depth_} * size_.width + 7) / 8;
    if (data.size() < data_stride * (size_.height - 1) + last_row_bytes) throw_truncated();

    const std::size_t stride = row_bytes(window.x.size());
    std::uint8_t* const strip = scratch.reserve(stride * kStripRows);
    for (int top = window.y.begin; top < window.y.end; top += kStripRows) {
      const int rows = std::min(kStripRows, window.y.end - top);
      std::uint8_t* out = strip;
      for (int y = top; y < top + rows; ++y) {
        const Bytes row = data.subspan(data_stride * (bottom_up_ ? size_.height - 1 - y : y));
        for (int x = window.x.begin; x < window.x.end; ++x)
          out = std::ranges::copy(pixel(row, x), out).out;
      }
      sink({strip, stride, rows});
    }
  }

 private:
  std::uint32_t field(std::size_t at, std::size_t bytes = 4) const {
    return little_endian(file_, at, bytes);
  }

  void read_palette(std::size_t begin, std::size_t declared, std::size_t entry_bytes) {
    if (compression_ != kNone && compression_ != (depth_ == 8 ? kRle8 : kRle4)) {
      throw_corrupt("BMP", "an unknown compression");
    }
    const std::size_t most = std::size_t{1} << depth_;
    const std::size_t colours = declared == 0 ? most : std::min(declared, most);
    for (std::size_t i = 0; i < colours; ++i) {
      for (std::size_t c = 0; c < kChannels; ++c) {
        palette_[i][c] = field(begin + i * entry_bytes + 2 - c, 1);
      }
    }
    // Some writers give the offset of the palette, not of the pixels.
    if (data_begin_ == begin) data_begin_ += colours * entry_bytes;
  }

  void read_masks() {
    if (compression_ == kBitFields) {
      for (std::size_t c = 0; c < kChannels; ++c) {
        masks_[c] = field(kFileHeaderBytes + kInfoHeaderBytes + 4 * c);
        if (masks_[c] == 0) throw_corrupt("BMP", "an empty colour mask");
      }
    } else if (compression_ != kNone) {
      throw_corrupt("BMP", "an unknown compression");
    } else if (depth_ == 16) {
      masks_ = {0x7c00, 0x3e0, 0x1f};
    }
  }

  Rgb pixel(Bytes row, std::size_t x) const {
    if (depth_ <= 8) return palette_[packed_index(row.data(), x, depth_)];
    const std::size_t at = x * depth_ / 8;
    if (masks_[0] == 0) return {row[at + 2], row[at + 1], row[at]};
    const std::uint64_t value = little_endian(row, at, depth_ / 8);
    Rgb rgb{};
    for (std::size_t c = 0; c < kChannels; ++c) rgb[c] = (value & masks_[c]) * 255 / masks_[c];
    return rgb;
  }

  // One palette index a byte, in the file's row order. Pixels that the runs pass over are index 0.
  std::vector<std::uint8_t> expand_runs() const {
    enum Escape : std::uint8_t { kEndOfRow, kEndOfImage, kMove };
    const std::size_t width = size_.width;
    const std::size_t height = size_.height;
    std::vector<std::uint8_t> indices(width * height);
    std::size_t x = 0;
    std::size_t y = 0;
    const auto put = [&](std::uint8_t index) {
      if (x < width) indices[y * width + x++] = index;
    };
    for (std::size_t at = data_begin_; y < height && !(y + 1 == height && x == width);) {
      const std::size_t run = field(at, 1);
      const auto code = static_cast<std::uint8_t>(field(at + 1, 1));
      at += 2;
      if (run != 0) {
        for (std::size_t i = 0; i < run; ++i) put(packed_index(&code, i % (8 / depth_), depth_));
      } else if (code == kEndOfRow) {
        x = 0;
        ++y;
      } else if (code == kEndOfImage) {
        break;
      } else if (code == kMove) {
        x += field(at++, 1);
        y += field(at++, 1);
      } else {
        const std::size_t literal_bytes = (std::size_t{code} * depth_ + 15) / 16 * 2;
        if (at + literal_bytes > file_.size()) throw_truncated();
        for (std::size_t i = 0; i < code; ++i) put(packed_index(&file_[at], i, depth_));
        at += literal_bytes;
      }
    }
    return indices;
  }

  Bytes file_;
  std::size_t data_begin_;
  Size size_;
  bool bottom_up_ = true;
  unsigned depth_ = 0;
  std::uint32_t compression_ = kNone;
  std::array<Rgb, 256> palette_{};
  std::array<std::uint32_t, kChannels> masks_{};  // All zero for plain BGR bytes.
};

}  // namespace

std::unique_ptr<Decoder> open_bmp(Bytes file) { return std::make_unique<BmpDecoder>(file); }

}  // namespace feedline::pipeline
