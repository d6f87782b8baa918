#include "actors/protocol/codec.hpp"

#include <gmock/gmock.h>

namespace feedline::protocol {
namespace {

using namespace std::string_literals;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Result sample_result() {
  Result result{{1, 2, 3}, {}, 4};
  result.outcome.error = Failure{7, "caf\xe9 is not UTF-8"};
  result.outcome.tensors = {{DType::kBfloat16, {2, 3}, 256}};
  result.outcome.losses = {1, 1, 0, {{std::nullopt, "lost"}}};
  result.outcome.busy_seconds = 2.0;  // Which msgpack 4 packs as an integer.
  return result;
}

TEST(Codec, KeepsEveryField) {
  const auto copy = std::get<Result>(decode(encode(sample_result())));
  EXPECT_EQ(copy.key, (TaskKey{1, 2, 3}));
  EXPECT_EQ(copy.slot, 4);
  EXPECT_EQ(copy.outcome.error->index, 7);
  EXPECT_EQ(copy.outcome.error->message, "caf\xe9 is not UTF-8");
  EXPECT_EQ(copy.outcome.tensors.at(0).bytes(), 12);
  EXPECT_EQ(copy.outcome.losses.listed.at(0).index, std::nullopt);
  EXPECT_EQ(copy.outcome.busy_seconds, 2.0);
}

TEST(Codec, IgnoresNewFieldsAndDefaultsMissingOnes) {
  EXPECT_EQ(std::get<Finished>(decode("\x93\x05\x0a\x92\x05\xa3new")).lease, 5);
  EXPECT_TRUE(std::get<Release>(decode("\x93\x05\x0f\x92\x01\x02")).reusable);
}

TEST(Codec, NamesBothVersionsWhenTheyDiffer) {
  EXPECT_THAT([] { decode("\x93\x09\x01\x90"); },
              ThrowsMessage<ProtocolError>(HasSubstr("version 9 and this program version 5")));
}

TEST(Codec, RefusesMalformedMessages) {
  for (const std::string& bytes : {
           ""s,
           "\xdd\xff\xff\xff\xff"s,  // Claims four billion elements.
           encode(Ping{}) + "x",
           "\x93\x05\x7f\x90"s,       // An unknown tag.
           "\x93\x05\x0a\x91\xa1x"s,  // Text for a number.
           "\x93\x05\x0a\x91\xff"s,   // A negative id.
           std::string(100, '\x91') + "\x01",
           std::string(kMaxMessageBytes + 1, '\x01'),
           encode(Settle{std::vector<TaskKey>(kMaxContainers)}),
           encode(Lease{1, {{}, std::vector<std::uint64_t>(kMaxValues)}}),
       }) {
    EXPECT_THROW(decode(bytes), ProtocolError) << ::testing::PrintToString(bytes.substr(0, 20));
  }
}

TEST(Codec, ShortAndLongMessagesMayNestEquallyDeep) {
  for (const std::string& leaf : {"\x01"s, "\xda\x20\x00"s + std::string(0x2000, 'x')}) {
    const auto ping = [&](std::size_t levels) {
      return "\x93\x05\x01" + std::string(levels - 1, '\x91') + leaf;
    };
    EXPECT_NO_THROW(decode(ping(kMaxNesting)));
    EXPECT_THROW(decode(ping(kMaxNesting + 1)), ProtocolError);
    EXPECT_THROW(decode(ping(kMaxNesting) + "x"), ProtocolError);
  }
}

TEST(Codec, TheLargestSubmissionFitsAndALargerMessageIsNotSent) {
  const Task task{{}, std::vector<std::uint64_t>(kMaxSamplesPerTask, ~0ULL)};
  EXPECT_EQ(std::get<Submit>(decode(encode(Submit{{task, task}}))).tasks.at(1).indices,
            task.indices);
  EXPECT_THROW(encode(OpenJob{1, 1, std::string(kMaxMessageBytes, 'x')}), ProtocolError);
}

TEST(Codec, DamagedBytesGiveAMessageOrAProtocolError) {
  Random random(1);
  int refused = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string bytes = encode(sample_result());
    for (auto n = 1 + random.below(3); n > 0; --n)
      bytes[random.below(bytes.size())] = static_cast<char>(random.bits());
    try {
      decode(bytes);
    } catch (const ProtocolError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 5000);
}

TEST(TensorInfo, AnImpossibleShapeFitsNowhere) {
  EXPECT_TRUE((TensorInfo{DType::kInt64, {2, 2}, 32}.fits_in(64)));
  EXPECT_FALSE((TensorInfo{DType::kInt64, {2, 2}, 33}.fits_in(64)));
  EXPECT_FALSE((TensorInfo{DType::kInt64, {-1}, 0}.fits_in(64)));
  EXPECT_FALSE((TensorInfo{DType::kInt64, {1LL << 61}, 0}.fits_in(64)));
}

}  // namespace
}  // namespace feedline::protocol
