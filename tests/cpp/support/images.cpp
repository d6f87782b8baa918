#include "tests/cpp/support/images.hpp"

#include <png.h>
#include <webp/encode.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <numeric>

// After <cstdio>, which it needs.
#include <jpeglib.h>

#include "actors/protocol/random.hpp"
#include "actors/system/host.hpp"

namespace feedline::testing {
namespace {

std::uint8_t* row_of(const Picture& picture, std::size_t y) {
  return const_cast<std::uint8_t*>(&picture.rgb[y * picture.width * 3]);
}

std::string take_buffer(std::uint8_t* data, std::size_t size) {
  std::string bytes(data, data + size);
  std::free(data);
  return bytes;
}

}  // namespace

Picture::Picture(int columns, int rows, std::uint64_t seed, int grain)
    : width(columns), height(rows) {
  protocol::Random random(seed);
  const std::uint64_t base = random.bits();
  for (std::uint64_t y = 0; y < static_cast<std::uint64_t>(rows); ++y) {
    for (std::uint64_t x = 0; x < static_cast<std::uint64_t>(columns); ++x) {
      for (std::uint64_t c = 0; c < 3; ++c)
        rgb.push_back(base + x * (c + 1) + y * (3 - c) + random.below(grain));
    }
  }
}

std::string encode_jpeg(const Picture& picture, const JpegOptions& options) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  std::uint8_t* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &data, &size);
  jpeg.image_width = picture.width;
  jpeg.image_height = picture.height;
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  if (options.grey) jpeg_set_colorspace(&jpeg, JCS_GRAYSCALE);
  jpeg_set_quality(&jpeg, options.quality, TRUE);
  jpeg.comp_info[0].h_samp_factor = options.luma_x;
  jpeg.comp_info[0].v_samp_factor = options.luma_y;
  jpeg.optimize_coding = options.optimized_tables ? TRUE : FALSE;
  jpeg.restart_interval = options.restart_interval;
  if (options.progressive) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  while (jpeg.next_scanline < jpeg.image_height) {
    JSAMPROW row = row_of(picture, jpeg.next_scanline);
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  return take_buffer(data, size);
}

std::string encode_png(const Picture& picture, bool interlaced) {
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  std::string bytes;
  png_set_write_fn(
      png, &bytes,
      [](png_structp writer, png_bytep data, std::size_t size) {
        static_cast<std::string*>(png_get_io_ptr(writer))->append(data, data + size);
      },
      [](png_structp /*writer*/) {});
  png_set_IHDR(png, info, picture.width, picture.height, 8, PNG_COLOR_TYPE_RGB,
               interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE, 0, 0);
  std::vector<png_bytep> rows(picture.height);
  for (std::size_t y = 0; y < rows.size(); ++y) rows[y] = row_of(picture, y);
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
  return bytes;
}

std::string encode_webp(const Picture& picture, bool lossless) {
  std::uint8_t* data = nullptr;
  const int stride = 3 * picture.width;
  const std::size_t size =
      lossless
          ? WebPEncodeLosslessRGB(picture.rgb.data(), picture.width, picture.height, stride, &data)
          : WebPEncodeRGB(picture.rgb.data(), picture.width, picture.height, stride, 60, &data);
  return take_buffer(data, size);
}

std::string encode_bmp(const Picture& picture) {
  std::string bytes = "BM";
  for (const int field :
       {0, 0, 54, 40, picture.width, -picture.height, 1 | 24 << 16, 0, 0, 0, 0, 0, 0}) {
    bytes.append(reinterpret_cast<const char*>(&field), sizeof field);
  }
  for (int y = 0; y < picture.height; ++y) {
    for (int i = 0; i < 3 * picture.width; ++i)
      bytes.push_back(static_cast<char>(row_of(picture, y)[i + 2 - i % 3 * 2]));
    bytes.append(picture.width % 4, '\0');
  }
  return bytes;
}

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() /
            ("feedline-test-" + std::to_string(sys::random_id()))) {
  std::filesystem::create_directory(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::filesystem::path& name,
                                   const std::string& content) const {
  const std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::vector<std::string> TemporaryFolder::write_photos(int count) const {
  std::vector<std::string> paths;
  for (int i = 0; i < count; ++i) {
    const Picture picture(40 + i * 37 % 90, 40 + i * 53 % 70, i);
    const std::string content = i % 8 == 5   ? encode_png(picture)
                                : i % 8 == 6 ? encode_webp(picture, false)
                                : i % 8 == 7 ? encode_bmp(picture)
                                             : encode_jpeg(picture, {1 + i % 2, 1 + i / 2 % 2});
    paths.push_back(write(std::filesystem::path("photos") / (std::to_string(i) + ".jpg"), content));
  }
  return paths;
}

std::vector<std::int64_t> count_up(std::size_t count) {
  std::vector<std::int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace feedline::testing
