#include <algorithm>
#include <cstdlib>
#include <optional>
#include <vector>

#include "pipeline/codecs/decoder.hpp"
#include "tests/cpp/support/images.hpp"

// A libFuzzer target. Its input is a JPEG, whose last bytes also choose a window and some damage to
// its index. An index may change no pixel and no error, and a wrong one may not reach memory.
namespace feedline::testing {
namespace {

using namespace pipeline;
using Buffer = std::vector<std::uint8_t>;

constexpr std::size_t kChoices = 8;

// Empty for an error.
std::optional<Buffer> decode(Bytes file, Rect window, Indexing indexing) try {
  Buffer pixels;
  Scratch scratch;
  open_image(file, std::move(indexing))->decode(window, scratch, [&](Strip strip) {
    for (int y = 0; y < strip.rows; ++y) {
      const std::uint8_t* const row = strip.pixels + y * strip.stride;
      pixels.insert(pixels.end(), row, row + row_bytes(window.x.size()));
    }
  });
  return pixels;
} catch (const std::runtime_error&) {
  return {};
}

Span part_of(int size, int first, int second) {
  const int begin = first * size / 256;
  return {begin, begin + 1 + second * (size - begin) / 256};
}

void run(Bytes file) try {
  if (file.size() < kChoices || !is_jpeg(file)) return;
  const Size size = open_image(file)->size();
  if (size.pixels() > 100'000) return;
  const Bytes choices = file.last(kChoices);
  const Rect window{part_of(size.width, choices[0], choices[1]),
                    part_of(size.height, choices[2], choices[3])};

  const std::optional<Buffer> plain = decode(file, window, {});
  Buffer index;
  const auto keep = [&](Bytes made) { index.assign(made.begin(), made.end()); };
  decode(file, {{0, 1}, {0, 1}}, {{}, std::size_t{4} * choices[4], keep});
  if (index.empty()) return;
  if (decode(file, window, {index}) != plain) std::abort();

  index[(choices[5] + 256 * choices[6]) % index.size()] ^= choices[7];
  decode(file, window, {index});
} catch (const std::runtime_error&) {
  // Its header is refused.
}

}  // namespace
}  // namespace feedline::testing

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  feedline::testing::run({data, size});
  return 0;
}

// Now and then it starts again from a sound JPEG, which chance alone would never find.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  using namespace feedline;
  using testing::between;
  protocol::Random random(seed);
  if (!random.chance(0.05)) return LLVMFuzzerMutate(data, size, most);
  const testing::Picture picture(between(random, 1, 80), between(random, 1, 50), seed);
  std::string file = testing::encode_jpeg(
      picture, {between(random, 1, 3), between(random, 1, 2), between(random, 1, 90),
                random.chance(0.2), false, true, static_cast<unsigned>(between(random, 0, 3))});
  for (std::size_t i = 0; i < testing::kChoices; ++i) file += static_cast<char>(random.bits());
  file.resize(std::min(file.size(), most));
  std::ranges::copy(file, data);
  return file.size();
}
// NOLINTEND(readability-identifier-naming)
