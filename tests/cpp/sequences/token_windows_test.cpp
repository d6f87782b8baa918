#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "actors/protocol/random.hpp"
#include "pipeline/tokens/window_reader.hpp"

namespace feedline::pipeline::tokens {
namespace {

using Numbers = std::vector<std::int64_t>;
constexpr std::int64_t kLength = 100;

template <class T>
std::string bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

// Token n is n, and each sequence is a document.
struct Pair {
  explicit Pair(const std::vector<std::int32_t>& lengths) : sequences(std::ssize(lengths)) {
    Numbers offsets;
    for (const std::int32_t length : lengths) {
      offsets.push_back(4 * tokens);
      begins.insert(tokens);
      tokens += length;
    }
    std::vector<std::int32_t> values(static_cast<std::size_t>(tokens));
    std::iota(values.begin(), values.end(), 0);
    Numbers boundaries(lengths.size() + 1);
    std::iota(boundaries.begin(), boundaries.end(), 0);
    bin = bytes_of(values);
    idx = std::string(34, '\0') + bytes_of(lengths) + bytes_of(offsets) + bytes_of(boundaries);
  }

  void add_to(WindowReader& reader, const std::string& bin_path = "",
              const std::string& idx_path = "") const {
    reader.add_tokens(reader.add_file(bin_path, bin.size(), {}), 0, tokens, {4, true, false});
    reader.add_index(reader.add_file(idx_path, idx.size(), {}), sequences, sequences + 1);
    reader.end_corpus({});
  }

  std::int64_t windows() const { return (tokens - 1) / kLength; }

  std::int64_t sequences;
  std::int64_t tokens = 0;
  std::set<std::int64_t> begins;
  std::string bin;
  std::string idx;
};

struct Row {
  Rows rows() { return {input_ids.data(), answers.data(), begins.data(), true}; }

  void expect(const Pair& pair, std::int64_t window) const {
    for (std::size_t column = 0; column < input_ids.size(); ++column) {
      const std::int64_t token = window * kLength + static_cast<std::int64_t>(column);
      ASSERT_EQ(input_ids[column], token);
      ASSERT_EQ(answers[column], token + 1);
      ASSERT_EQ(begins[column + 1], pair.begins.contains(token + 1));
    }
  }

  std::array<std::int64_t, kLength> input_ids{};
  std::array<std::int64_t, kLength> answers{};
  std::array<bool, kLength + 1> begins{};
};

std::vector<std::int32_t> some_lengths(std::size_t count, std::uint64_t limit) {
  protocol::Random random(1);
  std::vector<std::int32_t> lengths(count);
  for (auto& length : lengths) length = static_cast<std::int32_t>(random.bits() % limit);
  return lengths;
}

// Fetches one 4 KiB page at a time, as the reader asks. Gives how many rounds that took.
int read_by_rounds(const Pair& pair, std::int64_t window, Row& row) {
  constexpr std::uint64_t kPage = 4096;
  WindowReader reader(kLength, true);
  pair.add_to(reader);
  Fetched fetched;
  for (int round = 0;; ++round) {
    BatchReads reads(fetched);
    reader.read({&window, 1}, row.rows(), reads);
    if (reads.wanted().empty()) return round;
    for (const auto& [file, start, stop] : reads.wanted()) {
      const std::string_view content = file == 0 ? pair.bin : pair.idx;
      if (stop > content.size()) throw std::out_of_range("it reads past the end");
      for (std::uint64_t page = start - start % kPage; page < stop; page += kPage) {
        fetched[{file, page}] = content.substr(page, kPage);
      }
    }
  }
}

TEST(TokenWindows, AnEvenIndexTakesFewRounds) {
  const Pair pair(some_lengths(200'000, 20));
  for (std::int64_t window = 0; window < pair.windows(); window += 97) {
    Row row;
    EXPECT_LE(read_by_rounds(pair, window, row), 6);
    row.expect(pair, window);
  }
}

TEST(TokenWindows, AnIndexThatMisleadsInterpolationIsBisected) {
  std::vector<std::int32_t> lengths(500'000);
  for (std::size_t n = 0; n < 20; ++n) lengths[n * 25'000] = 1 << n;
  const Pair pair(lengths);
  for (std::int64_t window = 1; window < pair.windows(); window += 1 + window / 8) {
    Row row;
    EXPECT_LE(read_by_rounds(pair, window, row), 50);
    row.expect(pair, window);
  }
}

TEST(TokenWindows, AnyBytesInAnIndexGiveARowOrAFault) {
  Pair pair(some_lengths(3000, 10));
  const std::string original = pair.idx;
  protocol::Random random(2);
  int faults = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    pair.idx = original;
    for (std::uint64_t count = 1 + random.bits() % 8; count > 0; --count) {
      const std::size_t start = random.bits() % pair.idx.size();
      const std::size_t size =
          std::min(random.bits() % (2U << random.bits() % 14), pair.idx.size() - start);
      if (trial % 3 == 0) {
        std::memmove(&pair.idx[start], &original[random.bits() % (original.size() - size)], size);
      } else {
        std::memset(&pair.idx[start], trial % 3 == 1 ? 0 : static_cast<char>(random.bits()), size);
      }
    }
    try {
      Row row;
      read_by_rounds(pair, trial % pair.windows(), row);
    } catch (const FileFault& fault) {
      EXPECT_EQ(fault.file, 1U);
      ++faults;
    }
  }
  EXPECT_GT(faults, 500);
}

TEST(TokenWindows, OnSlowStorageReadsAreAnnouncedAndGiveTheSame) {
  const Pair pair(some_lengths(20'000, 20));
  std::vector<sys::Descriptor> descriptors;
  const auto path_of = [&](const std::string& content) {
    const int descriptor = descriptors.emplace_back(::memfd_create("tokens", MFD_CLOEXEC)).get();
    EXPECT_EQ(::write(descriptor, content.data(), content.size()), std::ssize(content));
    return "/proc/self/fd/" + std::to_string(descriptor);
  };
  const std::string bin_path = path_of(pair.bin);
  WindowReader reader(kLength, true);
  pair.add_to(reader, bin_path, path_of(pair.idx));
  const Fetched nothing;
  for (std::int64_t window = 0; window < pair.windows(); window += 37) {
    BatchReads reads(nothing, std::chrono::nanoseconds(0));
    Row row;
    reader.read({&window, 1}, row.rows(), reads);
    row.expect(pair, window);
  }

  const StoredFile file(0, bin_path, pair.bin.size(), {});
  BatchReads reads(nothing, std::chrono::nanoseconds(0));
  std::array<std::byte, 4> token{};
  EXPECT_TRUE(reads.read(file, 0, token));
  EXPECT_TRUE(reads.read(file, 8, token));
  EXPECT_FALSE(reads.read(file, 4, token));
  EXPECT_TRUE(reads.take_announced());
  EXPECT_TRUE(reads.read(file, 4, token));
}

TEST(TokenWindows, WideningWritesItsOwnPlacesAtEveryAlignment) {
  std::vector<std::int16_t> tokens(40);
  std::iota(tokens.begin(), tokens.end(), -20);
  for (const bool is_streamed : {false, true}) {
    for (std::ptrdiff_t start = 0; start < 8; ++start) {
      for (std::size_t count = 0; count <= tokens.size(); ++count) {
        Numbers out(50, 99);
        Numbers expected = out;
        std::copy_n(tokens.begin(), count, expected.begin() + start);
        widen(std::as_bytes(std::span(tokens)).data(), count, {2, true, false}, out.data() + start,
              is_streamed);
        end_streaming();
        ASSERT_EQ(out, expected);
      }
    }
  }
}

}  // namespace
}  // namespace feedline::pipeline::tokens
