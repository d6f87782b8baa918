#include "pipeline/codecs/decoder.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>

#include "actors/protocol/random.hpp"
#include "pipeline/codecs/jpeg_block_stage.hpp"
#include "pipeline/codecs/jpeg_kernels.hpp"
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

Pixels decode(const std::string& file, Rect window, Indexing indexing = {}) {
  Pixels pixels;
  Scratch scratch;
  open_image(bytes_of(file), std::move(indexing))->decode(window, scratch, [&](Strip strip) {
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

Rect any_window(const Picture& picture, Random& random) {
  const auto any_span = [&](int size) {
    const int begin = between(random, 0, size - 1);
    return Span{begin, std::min(begin + between(random, 1, random.chance(0.3) ? 3 : size), size)};
  };
  return {any_span(picture.width), any_span(picture.height)};
}

void expect_windows_match(const std::string& file, const Picture& picture, const Pixels& all,
                          Random& random, Bytes index = {}) {
  ASSERT_TRUE(decode(file, whole(picture), {index}) == all);
  for (int round = 0; round < 12; ++round) {
    const Rect window = any_window(picture, random);
    Pixels expected;
    for (int y = window.y.begin; y < window.y.end; ++y) {
      const std::uint8_t* const row = &all[row_bytes(y * picture.width + window.x.begin)];
      expected.insert(expected.end(), row, row + row_bytes(window.x.size()));
    }
    ASSERT_TRUE(decode(file, window, {index}) == expected)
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
              ::testing::AllOf(
                  ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("500 scans")),
                  ::testing::Not(::testing::Throws<Undecodable>())));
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

TEST(Decoders, CoefficientsThatOverflowGiveLibjpegsPixels) {
  for (std::uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Picture picture(64, 24, seed, 1 << between(random, 0, 8));
    std::string file = encode_jpeg(picture, {.quality = between(random, 50, 100)});
    const std::size_t quantisers = file.find("\xff\xdb") + 5;
    const int most = 1 << between(random, 1, 8);
    for (int n = between(random, 1, 64); n > 0; --n) {
      file[quantisers + random.below(64)] = static_cast<char>(random.below(most));
    }
    EXPECT_TRUE(decode(file, whole(picture)) == decode_plainly(file));
  }
}

TEST(Decoders, EveryChromaGivesJfifsColour) {
  if (!has_jpeg_kernels()) GTEST_SKIP() << "it needs AVX2";
  constexpr int kLevels = 256;
  const auto fixed = [](double factor) { return static_cast<int>(std::lround(factor * 65536)); };
  Pixels every(kLevels);
  std::iota(every.begin(), every.end(), 0);
  for (const int y : {0, 128, 255}) {
    for (int cb = -128; cb < 128; ++cb) {
      Pixels expected;
      for (int cr = -128; cr < 128; ++cr) {
        for (const int sum :
             {fixed(1.402) * cr, -fixed(0.34414) * cb - fixed(0.71414) * cr, fixed(1.772) * cb}) {
          expected.push_back(std::clamp(y + ((sum + 32768) >> 16), 0, 255));
        }
      }
      Pixels rgb(expected.size());
      ycc_to_rgb(Pixels(kLevels, y).data(), Pixels(kLevels, cb + 128).data(), every.data(), kLevels,
                 rgb.data());
      ASSERT_EQ(rgb, expected) << y << " " << cb;
    }
  }
}

class JpegIndexes : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!BlockStage::is_available()) GTEST_SKIP() << "this libjpeg decodes everything itself";
  }

  // The pixels, or the error's message.
  static std::string outcome(const std::string& file, Rect window, Indexing indexing = {}) try {
    const Pixels pixels = decode(file, window, std::move(indexing));
    return {pixels.begin(), pixels.end()};
  } catch (const std::runtime_error& error) {
    return error.what();
  }

  // Empty if none is made.
  static Pixels index_of(const std::string& file, Rect window, std::size_t budget_bytes) {
    Pixels index;
    const auto keep = [&](Bytes made) { index.assign(made.begin(), made.end()); };
    EXPECT_TRUE(outcome(file, window, {{}, budget_bytes, keep}) == outcome(file, window));
    return index;
  }

  static std::string any_baseline(const Picture& picture, Random& random) {
    JpegOptions options = any_jpeg(random);
    options.progressive = false;
    return encode_jpeg(picture, options);
  }

  static std::size_t scan_start(const std::string& file) { return file.find("\xff\xda") + 14; }
};

TEST_F(JpegIndexes, AnyWindowEqualsLibjpegsWholeDecode) {
  for (std::uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Picture picture(between(random, 1, 200), between(random, 1, 100), seed,
                          1 << between(random, 0, 8));
    std::string file = any_baseline(picture, random);
    const Pixels all = decode_plainly(file);
    // Any number of 0xffs may stand before a marker or an escape.
    for (std::size_t at = scan_start(file);
         seed % 4 == 0 && (at = file.find('\xff', at)) != std::string::npos; at += 4) {
      file.insert(at, "\xff\xff");
    }
    const Pixels index = index_of(file, any_window(picture, random), between(random, 130, 1000));
    ASSERT_FALSE(index.empty());
    expect_windows_match(file, picture, all, random, index);
  }
}

TEST_F(JpegIndexes, WhatLiesAboveAndBesideTheWindowIsNotRead) {
  const Picture picture(640, 64, 1);
  const Rect window{{400, 420}, {48, 56}};
  std::string file = encode_jpeg(picture, {1, 1});
  const Pixels index = index_of(file, window, 1000);
  const std::string expected = outcome(file, window);
  // To a quarter of the way along the window's row.
  const std::size_t above = (file.size() - scan_start(file)) * 25 / 32;
  file.replace(scan_start(file), above, above, '\0');
  EXPECT_TRUE(outcome(file, window, {index}) == expected);
  EXPECT_FALSE(outcome(file, window) == expected);
}

TEST_F(JpegIndexes, OneKeepsNearItsBudget) {
  const Picture picture(500, 375, 1);
  const std::string file = encode_jpeg(picture);
  EXPECT_THAT(index_of(file, whole(picture), 1000).size(),
              ::testing::AllOf(::testing::Gt(700), ::testing::Lt(1100)));
  EXPECT_TRUE(index_of(file, whole(picture), 100).empty());
}

TEST_F(JpegIndexes, DamageGivesTheSamePixelsOrErrorWithOneAsWithout) {
  int indexed = 0;
  for (std::uint64_t seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Picture picture(between(random, 30, 80), between(random, 30, 60), seed);
    std::string file = any_baseline(picture, random);
    const std::size_t at = scan_start(file) + random.below(file.size() - scan_start(file));
    const std::array<std::string, 4> damage{
        "", "\xff", "\xff\xd1", {static_cast<char>(random.bits())}};
    file.replace(at, random.below(3), damage.at(random.below(damage.size())));
    const Pixels index = index_of(file, any_window(picture, random), 500);
    indexed += index.empty() ? 0 : 1;
    for (int round = 0; round < 4; ++round) {
      const Rect window = any_window(picture, random);
      EXPECT_TRUE(outcome(file, window, {index}) == outcome(file, window));
    }
  }
  EXPECT_THAT(indexed, ::testing::AllOf(::testing::Gt(100), ::testing::Lt(900)));
}

// Under ASan this is the check that it cannot reach memory.
TEST_F(JpegIndexes, AWrongOneGivesPixelsOrAnError) {
  for (std::uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Picture picture(between(random, 1, 80), between(random, 1, 60), seed);
    const std::string file = any_baseline(picture, random);
    const Pixels index = index_of(file, whole(picture), 500);
    for (int round = 0; round < 30; ++round) {
      Pixels wrong = index;
      for (int n = between(random, 1, 8); n > 0; --n)
        wrong[random.below(wrong.size())] = random.bits();
      outcome(file, any_window(picture, random), {wrong});
    }
    const Pixels cut(index.begin(),
                     index.end() - between(random, 1, static_cast<int>(index.size())));
    EXPECT_TRUE(decode(file, whole(picture), {cut}) == decode_plainly(file));
    const std::string longer = file + "a trailer";
    EXPECT_TRUE(decode(longer, whole(picture), {index}) == decode_plainly(file));
  }
}

}  // namespace
}  // namespace feedline::testing
