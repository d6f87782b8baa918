#include <gmock/gmock.h>
#include <sys/socket.h>

#include "actors/runtime/channel_link.hpp"
#include "actors/runtime/zmq_links.hpp"
#include "actors/system/segment.hpp"
#include "actors/system/unix_socket.hpp"

namespace feedline::testing {
namespace {

using namespace protocol;
using namespace runtime;

constexpr LinkId kDialled = 1;

// Both ends of the links are on one network, and its events are collected.
class Links : public ::testing::TestWithParam<std::string_view> {
 protected:
  Links() {
    add_zmq_transport(network_);
    add_unix_transport(network_);
    accepting_ = GetParam() == kIpcScheme ? accept_zmq_links(network_, listener_.get())
                                          : accept_unix_links(network_, listener_.get());
  }

  // Dials, and returns the id of the accepted end.
  LinkId connect(LinkId link = kDialled) {
    network_.apply({Dial{link, std::string(GetParam()) + sys::socket_name(listener_.get())},
                    Send{link, Ping{}}});
    return std::get<Received>(await(1).at(0)).link;
  }

  std::vector<Event> await(std::size_t count) {
    wanted_ = count;
    const auto deadline =
        loop_.every(std::chrono::seconds(30), [] { throw std::runtime_error("timed out"); });
    // An exception is the one way to leave the loop that lets it run again.
    EXPECT_THROW(loop_.run(), Enough);
    return std::exchange(events_, {});
  }

  struct Enough : std::exception {};

  sys::Descriptor listener_ = sys::listen_unix();
  EventLoop loop_;
  std::vector<Event> events_;
  std::size_t wanted_ = 0;
  Network network_{loop_, [this](Event event) {
                     events_.push_back(std::move(event));
                     if (events_.size() == wanted_) loop_.post([] { throw Enough(); });
                   }};
  EventLoop::Registration accepting_;
};

TEST_P(Links, CarryMoreThanTheSocketHoldsInOrderBothWays) {
  const LinkId accepted = connect();
  for (const LinkId link : {kDialled, accepted}) {
    for (JobId n = 0; n < 300; ++n)
      network_.apply({Send{link, OpenJob{n, 1, std::string(n * 100, 'x')}}});
    JobId expected = 0;
    for (const Event& event : await(300)) {
      const auto& job = std::get<OpenJob>(std::get<Received>(event).message);
      EXPECT_EQ(job.definition.size(), expected * 100);
      EXPECT_EQ(job.job, expected++);
    }
  }
}

TEST_P(Links, TellEachSideWhenTheOtherCloses) {
  const LinkId accepted = connect();
  network_.apply({Close{kDialled}});
  EXPECT_EQ(std::get<LinkDown>(await(1).at(0)).link, accepted);

  network_.apply({Close{connect(kDialled + 1)}});
  EXPECT_EQ(std::get<LinkDown>(await(1).at(0)).link, kDialled + 1);
}

INSTANTIATE_TEST_SUITE_P(, Links, ::testing::Values(kIpcScheme, kUnixScheme),
                         [](const auto& info) { return info.index == 0 ? "ZeroMQ" : "Unix"; });

class UnixLinks : public Links {};

TEST_P(UnixLinks, CarrySharedMemory) {
  connect();
  const auto memory = sys::Segment::create(4096);
  network_.apply({Send{kDialled, Ping{}}, Send{kDialled, OpenJob{1, 1, "", {memory}}}});
  const auto copy = sys::as_segment(
      std::get<OpenJob>(std::get<Received>(await(2).at(1)).message).attachments.at(0));
  copy->map_and_close();
  memory->bytes()[4095] = std::byte{7};
  EXPECT_EQ(copy->bytes()[4095], std::byte{7});
}

TEST_P(UnixLinks, AMalformedFrameCostsOnlyItsSenderTheLink) {
  const LinkId accepted = connect();
  for (const std::string_view bytes :
       {std::string_view("\xff\xff\xff\x7f"), std::string_view("\x01\0\0\0\xc1", 5)}) {
    const sys::Descriptor stranger = sys::connect_own_user(sys::socket_name(listener_.get()));
    ASSERT_EQ(::send(stranger.get(), bytes.data(), bytes.size(), 0), bytes.size());
    const auto loss = std::get<LinkDown>(await(1).at(0));
    EXPECT_TRUE(loss.faulted);
    EXPECT_NE(loss.link, accepted);
  }
  network_.apply({Send{kDialled, Ping{}}});
  EXPECT_EQ(std::get<Received>(await(1).at(0)).link, accepted);
}

INSTANTIATE_TEST_SUITE_P(, UnixLinks, ::testing::Values(kUnixScheme));

}  // namespace
}  // namespace feedline::testing
