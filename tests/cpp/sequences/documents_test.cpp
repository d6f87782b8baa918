#include "pipeline/tokens/documents.hpp"

#include <gmock/gmock.h>

#include <numeric>

namespace feedline::pipeline {
namespace {

using testing::ElementsAre;

// Its answers count from 1.
struct Marked {
  Marked(const std::vector<std::uint8_t>& begins, std::size_t filled, Answers kind)
      : answers(begins.size() - 1), positions(answers.size(), -1), segments(answers.size(), -1) {
    std::iota(answers.begin(), answers.end(), 1);
    mark_documents({begins, filled, answers, positions, segments}, kind, lengths);
  }

  std::vector<std::int64_t> answers;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> segments;
  std::vector<std::int64_t> lengths;
};

TEST(Documents, EachIsNumberedFromItsStartOrTheRows) {
  const Marked row({0, 0, 1, 1, 0, 0, 0}, 6, Answers::next_tokens);
  EXPECT_THAT(row.positions, ElementsAre(0, 1, 0, 0, 1, 2));
  EXPECT_THAT(row.segments, ElementsAre(1, 1, 2, 3, 3, 3));
  EXPECT_THAT(row.lengths, ElementsAre(2, 1, 3));
}

TEST(Documents, TheLastTokenOfARowHasATargetOnlyIfItsDocumentGoesOn) {
  EXPECT_THAT(Marked({1, 0, 1, 0, 0}, 4, Answers::next_tokens).answers, ElementsAre(1, -100, 3, 4));
  EXPECT_THAT(Marked({1, 0, 1, 0, 1}, 4, Answers::next_tokens).answers,
              ElementsAre(1, -100, 3, -100));
}

TEST(Documents, AFirstTokenHasNoLabel) {
  EXPECT_THAT(Marked({0, 0, 1, 0, 1}, 4, Answers::labels).answers, ElementsAre(-100, 2, -100, 4));
}

TEST(Documents, PaddingIsOneDocumentWithNoAnswers) {
  const Marked row({1, 0, 0, 0, 1, 0}, 2, Answers::next_tokens);
  EXPECT_THAT(row.answers, ElementsAre(1, -100, -100, -100, -100));
  EXPECT_THAT(row.positions, ElementsAre(0, 1, 0, 1, 2));
  EXPECT_THAT(row.segments, ElementsAre(1, 1, 0, 0, 0));
  EXPECT_THAT(row.lengths, ElementsAre(2, 3));
}

TEST(Documents, ARowMayBeAllPadding) {
  const Marked row({1, 0, 0}, 0, Answers::labels);
  EXPECT_THAT(row.answers, ElementsAre(-100, -100));
  EXPECT_THAT(row.lengths, ElementsAre(2));
}

}  // namespace
}  // namespace feedline::pipeline
