#include "pipeline/tokens/documents.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace feedline::pipeline {
namespace {

void number(const DocumentRow& row, std::size_t start, std::size_t end, std::int64_t segment) {
  if (!row.positions.empty()) {
    const auto positions = row.positions.subspan(start, end - start);
    std::iota(positions.begin(), positions.end(), std::int64_t{0});
  }
  if (!row.segments.empty()) std::ranges::fill(row.segments.subspan(start, end - start), segment);
}

std::size_t end_of_document(const DocumentRow& row, std::size_t start) {
  const std::uint8_t* const flags = row.begins.data();
  const void* const next = std::memchr(flags + start + 1, 1, row.filled - start - 1);
  if (next == nullptr) return row.filled;
  return static_cast<std::size_t>(static_cast<const std::uint8_t*>(next) - flags);
}

}  // namespace

void mark_documents(const DocumentRow& row, Answers kind, std::vector<std::int64_t>& lengths) {
  const std::size_t length = row.answers.size();
  std::int64_t segment = 0;
  for (std::size_t start = 0; start < row.filled;) {
    const std::size_t end = end_of_document(row, start);
    number(row, start, end, ++segment);
    if (kind == Answers::labels) {
      row.answers[start] = ignored_answer;
    } else if (end < length || row.begins[length] != 0) {
      row.answers[end - 1] = ignored_answer;
    }
    lengths.push_back(static_cast<std::int64_t>(end - start));
    start = end;
  }
  if (row.filled == length) return;
  number(row, row.filled, length, 0);
  std::ranges::fill(row.answers.subspan(row.filled), ignored_answer);
  lengths.push_back(static_cast<std::int64_t>(length - row.filled));
}

}  // namespace feedline::pipeline
