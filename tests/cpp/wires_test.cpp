#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <condition_variable>
#include <csignal>
#include <deque>
#include <numeric>

#include "actors/protocol/codec.hpp"
#include "actors/runtime/key_probe.hpp"
#include "actors/runtime/resolver.hpp"
#include "actors/runtime/unverified_peers.hpp"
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

TEST_F(Tcp, BulkLargerThanTheWindowArrivesWholeAndInItsPlace) {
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
  EXPECT_THAT(fate_of({std::string(frame::kMaxBytes + 1, 'M')}, key_).reason,
              HasSubstr("too large"));
  expect_no_harm();
}

TEST_F(Tcp, AMessageOfAnySizeAroundADiallersPartArrivesWhole) {
  std::vector<std::size_t> sizes(40);
  std::iota(sizes.begin(), sizes.end(), kMaxDiallerPartBytes - sizes.size() + 1);
  sizes.push_back(kMaxMessageBytes - 100);
  for (const std::size_t size : sizes) {
    Hello hello{.name = std::string(size, '\0')};
    Random random(size);
    std::ranges::generate(hello.name, [&] { return static_cast<char>(random.bits()); });
    network_.apply({Send{kDialled, hello}});
    EXPECT_TRUE(std::get<Hello>(std::get<Received>(await(1).at(0)).message).name == hello.name);
  }
}

TEST_F(Tcp, AnotherPoolsKeyIsLockedOut) {
  EXPECT_TRUE(fate_of({frame_of(Ping{})}, make_key()).locked_out);
  expect_no_harm();
}

TEST_F(Tcp, KnowingTheListenersPublicKeyIsNotEnough) {
  PoolKey key = make_key();
  key.listener.public_key = key_.listener.public_key;
  EXPECT_TRUE(fate_of({frame_of(Ping{})}, key).locked_out);
  expect_no_harm();
}

TEST_F(Tcp, APeerWithNoKeyIsDisconnectedUnheard) {
  bool is_disconnected = false;
  ZmqSocket plain(loop_, make_zmq_context(1), zmq::socket_type::dealer,
                  [](ZmqSocket::Frames /*frames*/) { ADD_FAILURE() << "it was answered"; });
  plain.monitor(ZMQ_EVENT_DISCONNECTED,
                [&](int /*event*/, int /*value*/) { is_disconnected = true; });
  plain.connect(endpoint_);
  for (const std::string& bytes : {frame::Opening{}.frame(), frame_of(Ping{})}) {
    std::array frames{zmq::message_t(bytes)};
    plain.send(frames);
  }
  run_until([&] { return is_disconnected; });
  expect_no_harm();
}

TEST_F(Tcp, APeerOfAnotherVersionIsToldWhichToUpgrade) {
  const std::string own = "version " + std::to_string(kProtocolVersion) + " and this program ";
  for (const auto& [opening, advice] :
       {std::pair("O1", own + "version 1; upgrade feedline here"),
        std::pair("O99 and more", own + "version 99; upgrade feedline there")}) {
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

// A plain socket that listens on loopback.
class Port {
 public:
  Port() {
    sockaddr_in own = at("127.0.0.1", 0);
    socklen_t size = sizeof own;
    sys::checked(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&own), size), "binding");
    sys::checked(::listen(listener_.get(), 100), "listening");
    ::getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&own), &size);
    number = ntohs(own.sin_port);
  }

  sys::Descriptor accept() const { return sys::Descriptor(::accept(listener_.get(), {}, {})); }

  sys::Descriptor call_from(const char* host) const {
    sys::Descriptor caller(::socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in from = at(host, 0);
    sockaddr_in to = at("127.0.0.1", number);
    sys::checked(::bind(caller.get(), reinterpret_cast<sockaddr*>(&from), sizeof from), "binding");
    sys::checked(::connect(caller.get(), reinterpret_cast<sockaddr*>(&to), sizeof to), "calling");
    return caller;
  }

  int number = 0;

 private:
  static sockaddr_in at(const char* host, int port) {
    return {AF_INET, htons(static_cast<std::uint16_t>(port)), {::inet_addr(host)}, {}};
  }

  sys::Descriptor listener_{::socket(AF_INET, SOCK_STREAM, 0)};
};

class Probes : public Tcp {
 protected:
  using Verdict = KeyProbe::Verdict;

  Verdict verdict_of(int port, const PoolKey& key, const std::function<void()>& serve) {
    std::optional<Verdict> verdict;
    const KeyProbe probe(loop_, {"127.0.0.1", port}, key, [&](Verdict found) { verdict = found; });
    run_until([&] { return serve(), verdict.has_value(); });
    return verdict.value();
  }

  // Of a server that sends these bytes, `step` at a time, and hangs up.
  Verdict verdict_on(std::string_view bytes, std::size_t step = 1000) {
    sys::Descriptor served;
    return verdict_of(port_.number, key_, [&] {
      if (!served) served = port_.accept();
      const std::string_view piece = bytes.substr(0, step);
      ::send(served.get(), piece.data(), piece.size(), MSG_NOSIGNAL);
      bytes.remove_prefix(piece.size());
      if (bytes.empty()) ::shutdown(served.get(), SHUT_WR);
    });
  }

  Port port_;
  std::string greeting_ = "\xff\0\0\0\0\0\0\0\x01\x7f\x03\x01"s + "CURVE" + std::string(47, '\0');
};

TEST_F(Probes, TellTheRightKeyFromAWrongOne) {
  const int port = sys::TcpAddress::parse(endpoint_, "").port;
  EXPECT_EQ(verdict_of(port, key_, [] {}), Verdict::kAccepted);
  EXPECT_EQ(verdict_of(port, make_key(), [] {}), Verdict::kRejected);
  expect_no_harm();
}

TEST_F(Probes, BlameTheKeyOnlyAfterAWholeGreeting) {
  EXPECT_EQ(verdict_on(""), Verdict::kNoGreeting);
  EXPECT_EQ(verdict_on(greeting_.substr(0, 63)), Verdict::kNoGreeting);
  EXPECT_EQ(verdict_on("HTTP/1.1 503 Service Unavailable\r\n"), Verdict::kForeign);
  EXPECT_EQ(verdict_on(std::string(greeting_).replace(12, 5, "PLAIN")), Verdict::kForeign);
  EXPECT_EQ(verdict_on(greeting_, 5), Verdict::kRejected);
}

TEST_F(Probes, EndOnAnyDamageToAWelcome) {
  const std::string whole = greeting_ + "\x04\xa8\x07WELCOME";
  EXPECT_EQ(verdict_on(whole, 3), Verdict::kAccepted);
  Random random(1);
  for (int run = 0; run < 200; ++run) {
    std::string bytes = whole.substr(0, 1 + random.bits() % whole.size());
    bytes[random.bits() % bytes.size()] = static_cast<char>(random.bits());
    bytes.append(random.bits() % 300, '\xff');
    const Verdict verdict = verdict_on(bytes, 20 + random.bits() % 300);
    EXPECT_TRUE(verdict != Verdict::kAccepted || bytes.substr(64, 10) == whole.substr(64)) << run;
  }
}

TEST(UnverifiedPeers, TheHostWithTheMostLosesItsOldestAndNoOtherSocketIsTouched) {
  const Port port;
  UnverifiedPeers strangers(port.number, 3);
  std::vector<sys::Descriptor> callers;
  std::vector<sys::Descriptor> accepted;
  const auto call_from = [&](const char* host) {
    callers.push_back(port.call_from(host));
    strangers.add(accepted.emplace_back(port.accept()).get());
  };
  const auto cut_off = [&] {
    std::vector<std::size_t> places;
    for (std::size_t place = 0; place < accepted.size(); ++place) {
      char byte = 0;
      if (::recv(accepted[place].get(), &byte, 1, MSG_DONTWAIT) == 0) places.push_back(place);
    }
    return places;
  };
  for (const char* host : {"127.0.0.2", "127.0.0.3", "127.0.0.3"}) call_from(host);
  strangers.forget(accepted[1].get());
  call_from("127.0.0.3");
  EXPECT_THAT(cut_off(), ::testing::IsEmpty());
  call_from("127.0.0.4");
  EXPECT_THAT(cut_off(), ::testing::ElementsAre(2));

  // The oldest's descriptor has since been given to another connection.
  ::dup2(accepted[1].get(), accepted[0].get());
  call_from("127.0.0.5");
  EXPECT_THAT(cut_off(), ::testing::ElementsAre(2));
}

class Names : public Loopback {
 protected:
  // Each look-up waits for an answer. An empty one is a failure.
  struct Server {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::string> answers;
    int asked = 0;
  };

  Resolver make_resolver(const Resolver::Timeouts& patience) {
    const auto look_up = [server = server_](const sys::TcpAddress& address) {
      std::unique_lock lock(server->mutex);
      ++server->asked;
      server->changed.wait(lock, [&] { return !server->answers.empty(); });
      const std::string host = server->answers.front();
      server->answers.pop_front();
      if (host.empty()) throw std::runtime_error("no such name");
      return sys::TcpAddress{host, address.port};
    };
    return {loop_, look_up, patience};
  }

  void answer(const std::string& host) {
    const std::scoped_lock lock(server_->mutex);
    server_->answers.push_back(host);
    server_->changed.notify_all();
  }

  int asked() {
    const std::scoped_lock lock(server_->mutex);
    return server_->asked;
  }

  std::string find(Resolver& resolver) {
    std::string found;
    const auto finding = resolver.find({"head", 7}, [&](const Resolver::Answer& result) {
      found = result.numeric ? result.numeric->text() : result.failure;
    });
    run_until([&] { return !found.empty(); });
    return found;
  }

  static constexpr std::chrono::hours kLong{1};
  std::shared_ptr<Server> server_ = std::make_shared<Server>();
};

TEST_F(Names, ANewAddressIsFollowedAndTheLastStandsInForAFailure) {
  Resolver resolver = make_resolver({kLong, kLong, kLong, kLong});
  for (const auto& [host, expected] :
       {std::pair("", "no such name"), std::pair("10.0.0.1", "tcp://10.0.0.1:7"),
        std::pair("10.0.0.2", "tcp://10.0.0.2:7"), std::pair("", "tcp://10.0.0.2:7")}) {
    answer(host);
    EXPECT_EQ(find(resolver), expected);
  }
}

TEST_F(Names, ASlowLookUpIsSharedAndTheLastAddressStandsInUntilItEnds) {
  for (const Resolver::Timeouts& patience :
       {Resolver::Timeouts{{}, kLong, kLong, kLong}, Resolver::Timeouts{kLong, {}, {}, kLong}}) {
    Resolver resolver = make_resolver(patience);
    answer("10.0.0.1");
    find(resolver);
    const int before = asked();
    for (int tries = 0; tries < 3; ++tries) EXPECT_EQ(find(resolver), "tcp://10.0.0.1:7");
    run_until([&] { return asked() > before; });
    EXPECT_EQ(asked(), before + 1);
    answer("10.0.0.2");
    while (find(resolver) != "tcp://10.0.0.2:7") {
    }
    server_ = std::make_shared<Server>();
  }
}

TEST_F(Names, ALookUpThatNeverEndsIsAFailureAndIsNotWaitedFor) {
  Resolver resolver = make_resolver({kLong, kLong, kLong, std::chrono::milliseconds(20)});
  EXPECT_EQ(find(resolver), "looking up head: no name server answers");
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
