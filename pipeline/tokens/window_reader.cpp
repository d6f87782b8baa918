#include "pipeline/tokens/window_reader.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

namespace feedline::pipeline::tokens {
namespace {

constexpr std::size_t kBufferBytes = 40 << 10;

}  // namespace

WindowReader::WindowReader(std::int64_t length, bool is_shifted)
    : length_(length), shift_(is_shifted ? 1 : 0) {
  if (length < 1) throw std::invalid_argument("a window needs at least one token");
}

std::size_t WindowReader::add_file(std::string path, std::uint64_t size,
                                   std::optional<std::uint64_t> modified_ns) {
  return files_.emplace_back(files_.size(), std::move(path), size, modified_ns).number();
}

void WindowReader::add_tokens(std::size_t file, std::uint64_t start, std::int64_t count,
                              TokenType type) {
  if (count < 1 || count > std::numeric_limits<std::int64_t>::max() - tokens_ ||
      !std::has_single_bit(type.bytes) || type.bytes > sizeof(std::int64_t)) {
    throw std::invalid_argument("there must be 1 to 2**63 - 1 tokens, of 1, 2, 4 or 8 bytes");
  }
  shards_.push_back({tokens_, count, &files_.at(file), start, type, std::nullopt});
  tokens_ += count;
}

void WindowReader::add_index(std::size_t file, std::int64_t sequences, std::int64_t boundaries) {
  Shard& shard = shards_.at(shards_.size() - 1);
  shard.index = {&files_.at(file), sequences, boundaries, shard.count,
                 static_cast<std::int64_t>(shard.type.bytes)};
}

void WindowReader::end_corpus(std::optional<std::int64_t> eos) {
  corpora_.push_back({windows_, tokens_in_corpora_, eos});
  windows_ += std::max<std::int64_t>(tokens_ - tokens_in_corpora_ - shift_, 0) / length_;
  tokens_in_corpora_ = tokens_;
}

void WindowReader::read(std::span<const std::int64_t> windows, const Rows& rows,
                        BatchReads& reads) const {
  for (const std::int64_t window : windows) {
    if (window < 0 || window >= windows_) {
      throw std::out_of_range("there is no sample " + std::to_string(window) + " among " +
                              std::to_string(windows_));
    }
  }
  std::vector<std::int64_t> unread(windows.size());
  std::iota(unread.begin(), unread.end(), 0);
  try {
    do {
      std::erase_if(unread, [&](std::int64_t row) {
        const Rows own{rows.input_ids + row * length_, rows.answers + row * length_,
                       rows.begins ? rows.begins + row * (length_ + 1) : nullptr, rows.is_streamed};
        return read_row(windows[static_cast<std::size_t>(row)], own, reads);
      });
    } while (reads.take_announced());
  } catch (const FileFault&) {
    end_streaming();
    reads.verify();  // A file that has changed may look damaged.
    throw;
  }
  end_streaming();
  reads.verify();
}

bool WindowReader::read_row(std::int64_t window, const Rows& row, BatchReads& reads) const {
  const Corpus& corpus =
      *(std::ranges::upper_bound(corpora_, window, {}, &Corpus::first_window) - 1);
  const std::int64_t start = corpus.first_token + (window - corpus.first_window) * length_;
  auto shard = std::ranges::upper_bound(shards_, start, {}, &Shard::first) - 1;
  if (row.begins) std::fill_n(row.begins, length_ + 1, false);
  bool is_whole = true;
  for (std::int64_t column = 0; column < length_ + shift_; ++shard) {
    const std::int64_t first = start + column - shard->first;
    const std::int64_t count = std::min(shard->count - first, length_ + shift_ - column);
    is_whole &= read_tokens(*shard, first, column, count, row, reads);
    if (const auto& index = shard->index; index && row.begins) {
      const std::span begins(row.begins + column, static_cast<std::size_t>(count));
      is_whole &= mark_documents(*index, reads, first, begins);
      if (first + count == shard->count && column + count <= length_) {
        row.begins[column + count] = true;
      }
    }
    column += count;
  }
  if (is_whole && row.begins != nullptr && corpus.eos) {
    mark_equal(row.input_ids, static_cast<std::size_t>(length_), *corpus.eos, row.begins + 1);
  }
  return is_whole;
}

bool WindowReader::read_tokens(const Shard& shard, std::int64_t first, std::int64_t column,
                               std::int64_t count, const Rows& row, BatchReads& reads) const {
  alignas(64) std::array<std::byte, kBufferBytes> buffer;
  const TokenType type = shard.type;
  const auto width = static_cast<std::int64_t>(type.bytes);
  const std::int64_t most = std::ssize(buffer) / width;
  bool is_whole = true;
  for (std::int64_t done = 0; done < count; done += most) {
    const std::int64_t from = column + done;
    const std::int64_t to = column + std::min(done + most, count);
    const auto size = static_cast<std::size_t>(to - from);
    const std::uint64_t start = shard.start + static_cast<std::uint64_t>((first + done) * width);
    is_whole &= reads.read(*shard.file, start, std::span(buffer).first(size * type.bytes));
    if (!is_whole) continue;
    if (type.is_big_endian) swap_bytes(buffer.data(), size, type.bytes);
    if (type.bytes == sizeof(std::int64_t) && !type.is_signed) {
      for (std::size_t n = 1; n <= size; ++n) {
        if (buffer[n * type.bytes - 1] >= std::byte{0x80}) {
          throw FileFault(shard.file->number(), 0, "it has a token that int64 cannot hold");
        }
      }
    }
    const auto inputs = static_cast<std::size_t>(std::min(to, length_) - from);
    widen(buffer.data(), inputs, type, row.input_ids + from, row.is_streamed);
    const std::int64_t answer = std::max(from, shift_);
    widen(buffer.data() + (answer - from) * width, static_cast<std::size_t>(to - answer), type,
          row.answers + (answer - shift_), row.is_streamed);
  }
  return is_whole;
}

}  // namespace feedline::pipeline::tokens
