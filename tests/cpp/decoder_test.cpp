#include "pipeline/codecs/decoder.hpp"

#include <gmock/gmock.h>

#include <map>

#include "actors/protocol/random.hpp"
#include "pipeline/codecs/libjpeg.hpp"
#include "tests/cpp/support/images.hpp"

namespace feedline::testing {
namespace {

using namespace pipeline;
using protocol::Random;
using Pixels = std::vector<std::uint8_t>;

Bytes bytes_of(const std::string& file) {
  return {reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
}

Pixels decode(const std::string& file, Rect window) {
  Pixels pixels;
  Scratch scratch;
  open_image(bytes_of(file))->decode(window, scratch, [&](Strip strip) {
    for (int y = 0; y < strip.rows; ++y) {
      const std::uint8_t* const row = strip.pixels + y * strip.stride;
      pixels.insert(pixels.end(), row, row + row_bytes(window.x.size()));
    }
  });
  return pixels;
}

Rect whole(const Picture& picture) { return {{0, picture.width}, {0, picture.height}}; }

// With libjpeg's own Huffman decoder.
Pixels decode_plainly(const std::string& file) {
  jpeg_decompress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, bytes_of(file).data(), file.size());
  jpeg_read_header(&jpeg, TRUE);
  jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  const std::size_t stride = std::size_t{3} * jpeg.output_width;
  Pixels pixels(stride * jpeg.output_height);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = &pixels[stride * jpeg.output_scanline];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  jpeg_destroy_decompress(&jpeg);
  return pixels;
}

JpegOptions any_jpeg(Random& random) {
  constexpr auto kSamplings = std::to_array<std::pair<int, int>>(
      {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 3}, {4, 2}, {3, 2}});
  const auto [x, y] = kSamplings.at(random.below(kSamplings.size()));
  return {x,
          y,
          random.chance(0.3) ? 100 : between(random, 1, 99),
          random.chance(0.15),
          random.chance(0.15),
          random.chance(0.5),
          random.chance(0.3) ? static_cast<unsigned>(between(random, 1, 9)) : 0};
}

std::map<std::string, std::string> in_every_format(const Picture& picture) {
  return {{"baseline JPEG", encode_jpeg(picture)},
          {"JPEG with restarts",
           encode_jpeg(picture, {.optimized_tables = true, .restart_interval = 2})},
          {"progressive JPEG", encode_jpeg(picture, {.progressive = true})},
          {"PNG", encode_png(picture)},
          {"interlaced PNG", encode_png(picture, true)},
          {"lossy WebP", encode_webp(picture, false)},
          {"lossless WebP", encode_webp(picture, true)},
          {"BMP", encode_bmp(picture)}};
}

void expect_windows_match(const std::string& file, const Picture& picture, const Pixels& all,
                          Random& random) {
  ASSERT_TRUE(decode(file, whole(picture)) == all);
  const auto any_span = [&](int size) {
    const int begin = between(random, 0, size - 1);
    return Span{begin, std::min(begin + between(random, 1, random.chance(0.3) ? 3 : size), size)};
  };
  for (int round = 0; round < 12; ++round) {
    const Rect window{any_span(picture.width), any_span(picture.height)};
    Pixels expected;
    for (int y = window.y.begin; y < window.y.end; ++y) {
      const std::uint8_t* const row = &all[row_bytes(y * picture.width + window.x.begin)];
      expected.insert(expected.end(), row, row + row_bytes(window.x.size()));
    }
    ASSERT_TRUE(decode(file, window) == expected)
        << "x " << window.x.begin << " to " << window.x.end << ", y " << window.y.begin << " to "
        << window.y.end;
  }
}

TEST(Decoders, AnyWindowOfAnyJpegEqualsLibjpegsWholeDecode) {
  for (std::uint64_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Picture picture(between(random, 1, 120), between(random, 1, 120), seed,
                          1 << between(random, 0, 8));
    const std::string file = encode_jpeg(picture, any_jpeg(random));
    expect_windows_match(file, picture, decode_plainly(file), random);
  }
}

TEST(Decoders, AnyWindowOfAProgressiveJpegThatLacksItsLastScansEqualsTheWholeDecode) {
  for (std::uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Picture picture(between(random, 1, 200), between(random, 1, 120), seed);
    std::string file =
        encode_jpeg(picture, {between(random, 1, 2), between(random, 1, 2), 50, false, true});
    for (int cuts = between(random, 1, 9); cuts > 0; --cuts) file.resize(file.rfind("\xff\xda"));
    file += "\xff\xd9";
    expect_windows_match(file, picture, decode_plainly(file), random);
  }
}

TEST(Decoders, AnyWindowEqualsTheWholeDecodeInEveryFormat) {
  for (std::uint64_t seed = 0; seed < 30 && !HasFailure(); ++seed) {
    Random random(seed);
    const Picture picture(between(random, 1, 100), between(random, 1, 100), seed);
    for (const auto& [name, file] : in_every_format(picture)) {
      SCOPED_TRACE(name + ", seed " + std::to_string(seed));
      const bool lossy = name.find("JPEG") != std::string::npos || name == "lossy WebP";
      expect_windows_match(file, picture, lossy ? decode(file, whole(picture)) : picture.rgb,
                           random);
    }
  }
}

TEST(Decoders, ATruncatedFileIsAnErrorWhereverTheWindowLies) {
  for (const auto& [name, file] : in_every_format(Picture(64, 64, 1))) {
    for (std::size_t kept = 0; kept < file.size() - 2; kept += 1 + kept / 16) {
      EXPECT_THROW(decode(file.substr(0, kept), {{0, 1}, {0, 1}}), std::runtime_error)
          << name << " cut to " << kept << " bytes";
    }
  }
}

TEST(Decoders, AJpegWithAPieceMissingIsAnError) {
  const Picture picture(64, 64, 1);
  for (const auto& [name, file] : in_every_format(picture)) {
    if (name.find("JPEG") == std::string::npos) continue;
    const std::string damaged = std::string(file).erase(file.size() - 400, 390);
    EXPECT_THROW(decode(damaged, whole(picture)), std::runtime_error) << name;
  }
}

TEST(Decoders, AJpegOfEndlessScansIsRefused) {
  const Picture picture(16, 16, 1);
  std::string file = encode_jpeg(picture, {.progressive = true});
  const std::size_t first_scan = file.find("\xff\xda");
  const std::string scan = file.substr(first_scan, file.find("\xff\xc4", first_scan) - first_scan);
  for (int copy = 0; copy < 500; ++copy) file.insert(first_scan, scan);
  EXPECT_THAT([&] { decode(file, whole(picture)); },
              ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("500 scans")));
}

TEST(Decoders, HarmlessOdditiesOfJpegsAreAccepted) {
  const Picture picture(40, 40, 1);
  const std::string file = encode_jpeg(picture);
  const Pixels expected = decode_plainly(file);
  EXPECT_EQ(decode(file + "a trailer, such as a phone's video", whole(picture)), expected);
  EXPECT_EQ(decode(std::string(file).insert(file.size() - 2, "\xff\xff"), whole(picture)),
            expected);
  EXPECT_EQ(decode(std::string(file).insert(file.size() - 2, "junk"), whole(picture)), expected);
  EXPECT_EQ(decode(std::string(file).insert(file.find("\xff\xdb"), "junk"), whole(picture)),
            expected);

  // Webcam frames leave out the standard Huffman tables.
  const std::size_t tables = file.find("\xff\xc4");
  EXPECT_EQ(decode(std::string(file).erase(tables, file.find("\xff\xda") - tables), whole(picture)),
            expected);
}

// Under ASan this is the check that damage cannot reach memory.
TEST(Decoders, DamagedFilesGivePixelsOrAnError) {
  Random random(1);
  for (const auto& [name, file] : in_every_format(Picture(33, 27, 1))) {
    int refused = 0;
    for (int round = 0; round < 1000; ++round) {
      std::string damaged = file;
      const std::size_t reach = round % 2 == 0 ? 64 : damaged.size();
      for (int n = between(random, 1, 4); n > 0; --n)
        damaged[random.below(reach)] = static_cast<char>(random.bits());
      try {
        const Size size = open_image(bytes_of(damaged))->size();
        if (size.pixels() > 1'000'000) continue;
        EXPECT_EQ(decode(damaged, {{0, size.width}, {0, size.height}}).size(), 3 * size.pixels());
      } catch (const std::runtime_error&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 0) << name;
  }
}

TEST(Decoders, AJpegThatIsCutOrHasAStrayMarkerIsNotPlain) {
  Random random(1);
  for (const unsigned interval : {0U, 2U}) {
    const std::string file = encode_jpeg(Picture(33, 27, 1), {.restart_interval = interval});
    const auto length_of = [](const std::string& content) {
      const Pixels exact(content.begin(), content.end());  // So that ASan sees its end.
      return plain_jpeg_length(exact, {33, 27}, kChannels);
    };
    EXPECT_EQ(length_of(file + "a trailer"), file.size());
    for (std::size_t kept = 0; kept < file.size(); ++kept) {
      EXPECT_EQ(length_of(file.substr(0, kept)), 0) << kept;
    }
    EXPECT_EQ(length_of(std::string(file).insert(file.size() - 2, "\xff\xd7")), 0);

    int plain = 0;
    for (int round = 0; round < 3000; ++round) {
      std::string damaged = file;
      damaged[random.below(file.size())] = static_cast<char>(round % 2 == 0 ? 255 : random.bits());
      if (length_of(damaged) == 0) continue;
      ++plain;
      EXPECT_EQ(open_image(bytes_of(damaged))->size(), (Size{33, 27}));
    }
    EXPECT_THAT(plain, ::testing::AllOf(::testing::Gt(300), ::testing::Lt(2700)));
  }
}

}  // namespace
}  // namespace feedline::testing
