#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace feedline::pipeline {

// What losses take to mean that a token is not to be learnt.
inline constexpr std::int64_t ignored_answer = -100;

// One row of tokens. Those from `filled` on are padding, which counts as one more document.
struct DocumentRow {
  std::span<const std::uint8_t> begins;  // For each token, and for the one after the row.
  std::size_t filled;
  std::span<std::int64_t> answers;
  std::span<std::int64_t> positions;  // Empty if not wanted.
  std::span<std::int64_t> segments;   // Likewise.
};

enum class Answers : std::uint8_t {
  next_tokens,  // A document's last token has none.
  labels,       // The model shifts them, so a document's first token has none.
};

// Numbers the row's tokens and documents, and strikes out each answer that lies in another document
// than its question. Appends each document's length to `lengths`.
void mark_documents(const DocumentRow& row, Answers kind, std::vector<std::int64_t>& lengths);

}  // namespace feedline::pipeline
