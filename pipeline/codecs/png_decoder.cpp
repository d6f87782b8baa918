#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <cctype>
#include <cstring>

#include "pipeline/codecs/decoder.hpp"

namespace feedline::pipeline {
namespace {

// Decoding stops at the window's last row, and whether a file is damaged must not depend on the
// crop. So the checksums are all checked here, and libpng is told to leave them.
void verify_chunks(Bytes file) {
  constexpr std::size_t kFraming = 12;  // Length, type and checksum.
  for (Bytes rest = file.subspan(8);;) {
    if (rest.size() < kFraming) throw_truncated();
    const std::size_t length = png_get_uint_32(rest.data());
    if (rest.size() - kFraming < length) throw_truncated();
    const std::uint8_t* const type = rest.data() + 4;
    if (std::memcmp(type, "IEND", 4) == 0) return;
    const bool critical = std::isupper(type[0]) != 0;
    if (critical && crc32_z(0, type, 4 + length) != png_get_uint_32(type + 4 + length)) {
      throw_corrupt("PNG", "a checksum is wrong");
    }
    rest = rest.subspan(kFraming + length);
  }
}

struct Reader {
  Reader()
      : png(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, nullptr,
            [](png_structp /*png*/, png_const_charp text) { throw_corrupt("PNG", text); },
            [](png_structp /*png*/, png_const_charp /*warning*/) {})),
        info(png_create_info_struct(png)) {
    if (info == nullptr) throw std::bad_alloc();
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png;
  png_infop info;
};

class PngDecoder : public Decoder, private Reader {
 public:
  explicit PngDecoder(Bytes file) : file_(file), unread_(file) {
    png_set_read_fn(png, &unread_, [](png_structp reader, png_bytep out, std::size_t bytes) {
      Bytes& unread = *static_cast<Bytes*>(png_get_io_ptr(reader));
      if (unread.size() < bytes) throw_truncated();
      std::copy_n(unread.data(), bytes, out);
      unread = unread.subspan(bytes);
    });
    png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // open_image() has the limits.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Skips all metadata.
    png_read_info(png, info);
  }

  Size size() const override {
    return {static_cast<int>(png_get_image_width(png, info)),
            static_cast<int>(png_get_image_height(png, info))};
  }

  void decode(Rect window, Scratch& scratch, const StripSink& sink) override {
    verify_chunks(file_);
    png_set_expand(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY) png_set_scale_16(png);
    png_set_strip_16(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);

    // Each pass over an interlaced image adds to every row, so its one strip is the whole window.
    const int strip_rows = passes > 1 ? window.y.size() : kStripRows;
    const std::size_t stride = png_get_rowbytes(png, info);
    std::uint8_t* const strip = scratch.reserve(stride * strip_rows);
    for (int pass = 1; pass <= passes; ++pass) {
      const bool last_pass = pass == passes;
      for (int y = 0; y < (last_pass ? window.y.end : size().height); ++y) {
        const bool wanted = y >= window.y.begin && y < window.y.end;
        const int row = (y - window.y.begin) % strip_rows;
        png_read_row(png, wanted ? strip + row * stride : nullptr, nullptr);
        if (last_pass && wanted && (row + 1 == strip_rows || y + 1 == window.y.end)) {
          sink({strip + row_bytes(window.x.begin), stride, row + 1});
        }
      }
    }
  }

 private:
  Bytes file_;
  Bytes unread_;
};

}  // namespace

std::unique_ptr<Decoder> open_png(Bytes file) { return std::make_unique<PngDecoder>(file); }

}  // namespace feedline::pipeline
