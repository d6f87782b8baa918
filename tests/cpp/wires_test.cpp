#include <gmock/gmock.h>
#include <sys/time.h>

#include <csignal>

#include "actors/runtime/zmq_curve.hpp"
#include "actors/system/segment.hpp"
#include "tests/cpp/support/loopback.hpp"

namespace feedline::testing {
namespace {

using namespace protocol;
using namespace runtime;
using namespace std::string_literals;
using ::testing::HasSubstr;

std::string frame_of(const Message& message) {
  std::string bytes(1, frame::kMessages);
  frame::append_message(bytes, message);
  return bytes;
}

class Tcp : public Loopback {
 protected:
  Tcp() {
    listen_on_tcp();
    bystander_ = connect();
  }

  // How a wire that sends these frames ends.
  LinkDown fate_of(const std::vector<std::string>& frames, const PoolKey& key) {
    const std::shared_ptr<Wire> wire = make_wire_dialler(loop_, key)(endpoint_, {});
    std::optional<LinkDown> fate;
    wire->on_frame = [](std::string_view /*frame*/) {};
    wire->on_end = [&](LinkDown loss) { fate = std::move(loss); };
    for (const std::string& frame : frames) wire->send(frame);
    run_until([&] { return fate.has_value(); });
    return fate.value();
  }

  // Nothing else has reached the core, and an honest peer's link still works.
  void expect_no_harm() {
    network_.apply({Send{kDialled, Drain{}}});
    const auto is_message = [](const Event& event) {
      return std::holds_alternative<Received>(event);
    };
    run_until([&] { return std::ranges::any_of(events_, is_message); });
    const std::vector<Event> events = std::exchange(events_, {});
    const auto& received = std::get<Received>(*std::ranges::find_if(events, is_message));
    EXPECT_EQ(received.link, bystander_);
    EXPECT_TRUE(std::holds_alternative<Drain>(received.message));
  }

  LinkId bystander_ = kNoLink;
};

TEST_F(Tcp, CargoLargerThanTheWindowArrivesWholeAndInItsPlace) {
  for (const std::size_t size : {0, 1, 20'000'003}) {
    std::vector<std::byte> content(size);
    Random random(size);
    std::ranges::generate(content, [&] { return static_cast<std::byte>(random.bits()); });
    network_.apply({Send{kDialled, Part{1, 0, size, sys::Segment::sealed_copy(content)}},
                    Send{kDialled, Ping{}}});
    const std::vector<Event> events = await(2);
    const auto copy =
        sys::as_segment(std::get<Part>(std::get<Received>(events.at(0)).message).attachment);
    copy->map();
    EXPECT_TRUE(std::ranges::equal(copy->bytes(), content));
    EXPECT_TRUE(std::holds_alternative<Ping>(std::get<Received>(events.at(1)).message));
  }
}

TEST_F(Tcp, AMalformedFrameCostsOnlyItsSenderTheLinkAndItIsToldWhy) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{""}, "empty"},
      {{"?"}, "unknown kind"},
      {{"G"}, "cut short"},
      {{"M\xff\xff\xff\xff"}, "cut short"},
      {{"M\x01\0\0\0\xc1"s}, "cut short"},
      {{"Kstray"}, "belongs to no attachment"},
      {{frame_of(Part{1, 0, 2}), "Klonger"}, "belongs to no attachment"},
      {{frame_of(Part{1, 0, 2}), frame_of(Ping{})}, "attachment is cut short"},
      {{frame_of(Part{1, 0, ~0ULL})}, "bytes of memory"},
      {{frame_of(Result{{}, {}, 1})}, "not wanted here"},
  };
  for (const auto& [frames, complaint] : cases) {
    const LinkDown fate = fate_of(frames, key_);
    EXPECT_TRUE(fate.refused) << complaint;
    EXPECT_THAT(fate.reason, HasSubstr(complaint));
    expect_no_harm();
  }
}

TEST_F(Tcp, AnOversizeFrameCostsOnlyItsSenderTheConnection) {
  EXPECT_THAT(fate_of({std::string(frame::kMaxBytes + 1, 'M')}, key_).reason, HasSubstr("broke"));
  expect_no_harm();
}

TEST_F(Tcp, AnotherPoolsKeyIsLockedOut) {
  EXPECT_TRUE(fate_of({frame_of(Ping{})}, make_key()).locked_out);
  expect_no_harm();
}

TEST_F(Tcp, KnowingTheListenersPublicKeyIsNotEnough) {
  PoolKey key = make_key();
  key.listener.shown = key_.listener.shown;
  EXPECT_TRUE(fate_of({frame_of(Ping{})}, key).locked_out);
  expect_no_harm();
}

TEST_F(Tcp, APeerWithNoKeyIsDisconnectedUnheard) {
  bool is_disconnected = false;
  ZmqSocket plain(loop_, make_zmq_context(1), zmq::socket_type::dealer,
                  [](ZmqSocket::Frames /*frames*/) { ADD_FAILURE() << "it was answered"; });
  plain.monitor(ZMQ_EVENT_DISCONNECTED, [&](int /*event*/) { is_disconnected = true; });
  plain.connect(endpoint_);
  for (const std::string& bytes : {frame::Opening{}.frame(), frame_of(Ping{})}) {
    std::array frames{zmq::message_t(bytes)};
    plain.send(frames);
  }
  run_until([&] { return is_disconnected; });
  expect_no_harm();
}

TEST_F(Tcp, APeerOfAnotherVersionIsToldWhichToUpgrade) {
  for (const auto& [opening, advice] :
       {std::pair("O1", "version 2 and this program version 1; upgrade feedline here"),
        std::pair("O3 and more", "version 2 and this program version 3; upgrade feedline there")}) {
    std::string answer;
    ZmqSocket peer(loop_, make_zmq_context(1), zmq::socket_type::dealer,
                   [&](ZmqSocket::Frames frames) { answer = frames.front().to_string(); });
    secure_dialler(peer.raw(), key_);
    peer.connect(endpoint_);
    std::array frames{zmq::message_t(std::string_view(opening))};
    peer.send(frames);
    run_until([&] { return !answer.empty(); });
    EXPECT_THAT(answer, ::testing::StartsWith("R"));
    EXPECT_THAT(answer, HasSubstr(advice));
  }
}

// While it lives, this thread handles a signal ten thousand times a second.
class Alarms {
 public:
  Alarms() { ::setitimer(ITIMER_REAL, &kOften, nullptr); }
  Alarms(const Alarms&) = delete;
  Alarms& operator=(const Alarms&) = delete;
  ~Alarms() {
    ::setitimer(ITIMER_REAL, &kNever, nullptr);
    std::signal(SIGALRM, displaced_);
  }

 private:
  static constexpr itimerval kOften{{0, 100}, {0, 100}};
  static constexpr itimerval kNever{};

  sighandler_t displaced_ = std::signal(SIGALRM, [](int /*number*/) {});
};

TEST_F(Tcp, SignalsDisturbNeitherMessagesNorNewConnections) {
  const Alarms alarms;
  for (LinkId link = kDialled + 1; link < kDialled + 100; ++link) {
    const TcpListener other = accept_tcp_wires(loop_, {"127.0.0.1", 0}, key_, acceptor());
    const LinkId accepted = connect(link);
    for (int count = 0; count < 10; ++count) {
      network_.apply({Send{link, Ping{}}, Send{accepted, Ping{}}});
      for (const Event& event : await(2)) ASSERT_TRUE(std::holds_alternative<Received>(event));
    }
  }
}

TEST(Wires, AreNotDialledOverTcpWithoutAKey) {
  EventLoop loop;
  EXPECT_THROW(make_wire_dialler(loop, std::nullopt)("tcp://127.0.0.1:1", {}), std::runtime_error);
}

TEST(TcpAddress, TakesNamesAndBothKindsOfNumber) {
  for (const char* text :
       {"tcp://pool-0.svc_a.local:1", "tcp://10.0.0.1:65535", "tcp://[fd00::1]:7450"}) {
    EXPECT_EQ(sys::TcpAddress::parse(text, "broker").text(), text);
  }
}

TEST(TcpAddress, RefusesAllElseByName) {
  for (const char* text :
       {"", "host:1", "tcp://", "tcp://host", "tcp://:1", "tcp://host:", "tcp://host:0",
        "tcp://host:65536", "tcp://host:1/", "tcp://*:1", "tcp://a;b:1", "tcp://::1:1",
        "tcp://[]:1", "ipc://host:1", " tcp://host:1"}) {
    EXPECT_THAT([&] { sys::TcpAddress::parse(text, "broker"); },
                ::testing::ThrowsMessage<std::invalid_argument>(
                    HasSubstr("broker must be tcp://HOST:PORT")))
        << text;
  }
}

}  // namespace
}  // namespace feedline::testing
