#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "pipeline/tokens/megatron_index.hpp"
#include "pipeline/tokens/widening.hpp"

namespace feedline::pipeline::tokens {

// Where a batch goes. The first two have `length` columns.
struct Rows {
  std::int64_t* input_ids;
  std::int64_t* answers;
  bool* begins;  // Whether a document begins, in length + 1 columns. Null if that is not wanted.
  bool is_streamed;
};

// Reads the windows of corpora, numbered through one after the other. Once it is filled, any
// threads may read at once.
class WindowReader {
 public:
  // Answers are the tokens after the inputs if `is_shifted`, and otherwise the same.
  WindowReader(std::int64_t length, bool is_shifted);
  WindowReader(const WindowReader&) = delete;
  WindowReader& operator=(const WindowReader&) = delete;

  // Files are numbered from 0 as they are added.
  std::size_t add_file(std::string path, std::uint64_t size,
                       std::optional<std::uint64_t> modified_ns);
  // Adds to the corpus that the next end_corpus() completes.
  void add_tokens(std::size_t file, std::uint64_t start, std::int64_t count, TokenType type);
  // For the tokens that were added last.
  void add_index(std::size_t file, std::int64_t sequences, std::int64_t boundaries);
  void end_corpus(std::optional<std::int64_t> eos);

  std::int64_t length() const { return length_; }

  // The batch is complete unless `reads` then wants remote ranges. Throws FileFault.
  void read(std::span<const std::int64_t> windows, const Rows& rows, BatchReads& reads) const;

 private:
  struct Shard {
    std::int64_t first;  // Counted through all the corpora.
    std::int64_t count;
    const StoredFile* file;
    std::uint64_t start;
    TokenType type;
    std::optional<MegatronIndex> index;
  };

  struct Corpus {
    std::int64_t first_window;
    std::int64_t first_token;
    std::optional<std::int64_t> eos;
  };

  bool read_row(std::int64_t window, const Rows& row, BatchReads& reads) const;
  bool read_tokens(const Shard& shard, std::int64_t first, std::int64_t column, std::int64_t count,
                   const Rows& row, BatchReads& reads) const;

  std::int64_t length_;
  std::int64_t shift_;
  std::deque<StoredFile> files_;
  std::vector<Shard> shards_;
  std::vector<Corpus> corpora_;
  std::int64_t tokens_ = 0;
  std::int64_t tokens_in_corpora_ = 0;
  std::int64_t windows_ = 0;
};

}  // namespace feedline::pipeline::tokens
